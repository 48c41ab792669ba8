// What the projections need besides their products.
#include "linear_finish.cuh"

// One block for each token.
ACT_KERNEL(embed, 256, (float* out, const T* table, const int* ids, int width), (out, table, ids, width)) {
  const T* row = table + (i64)ids[blockIdx.x] * width;
  for (int i = threadIdx.x; i < width; i += blockDim.x) out[(i64)blockIdx.x * width + i] = to_float(row[i]);
}

// Copies `in`, which is `width` wide, to the columns of `out` from `first` on, and zeroes the other
// columns. One block for each row.
ACT_KERNEL(lora_place, 256, (T* out, int out_width, const float* in, int width, int first),
           (out, out_width, in, width, first)) {
  for (int i = threadIdx.x; i < out_width; i += blockDim.x) {
    bool inside = i >= first && i < first + width;
    out[(i64)blockIdx.x * out_width + i] = from_float<T>(inside ? in[(i64)blockIdx.x * width + i - first] : 0.0f);
  }
}

// A thread finishes a column of that many rows, with one read of its row of B.
constexpr int FINISH_ROWS = 8;
constexpr int FINISH_THREADS = 128;

ACT_KERNEL(linear_finish, FINISH_THREADS, (Unfinished<T> op), (op)) {
  Finisher<FINISH_ROWS, T> rows(op);
  int column = blockIdx.y * FINISH_THREADS + threadIdx.x;
  float y[FINISH_ROWS];
  if (column < op.n) rows.finish(y, column);
}

// Also gives the SwiGLU of the result.
ACT_KERNEL(linear_finish_swiglu, FINISH_THREADS, (Unfinished<T> op, T* out), (op, out)) {
  Finisher<FINISH_ROWS, T> rows(op);
  int column = blockIdx.y * FINISH_THREADS + threadIdx.x, width = op.n / 2;
  if (column >= width) return;
  float gate[FINISH_ROWS], up[FINISH_ROWS];
  rows.finish(gate, column);
  rows.finish(up, width + column);
#pragma unroll
  for (int r = 0; r < FINISH_ROWS; r++) {
    if (rows.first + r < op.m) out[(i64)(rows.first + r) * width + column] = from_float<T>(up[r] * silu(gate[r]));
  }
}
