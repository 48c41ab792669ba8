// The second half of a Linear in a Decode pass. The first has left the splits of X W' and of X A'.
// This adds them up, and applies the adapter's B. A row's sums have one order, however many rows a
// block takes.
#pragma once
#include "prelude.cuh"

template <class T>
struct Unfinished {
  T *y, *low;                     // [m, n] and [m, width]
  const float *y_splits, *low_splits;
  const T* b;                     // [n, width], with the parts along its diagonal
  int splits, m, n, rank, width;  // without an adapter, rank and width are 0
  int part_ends[3];               // the columns of y at which all parts but the last end
  float scale;
};

// Adds up one column of the splits, each [m, width], for the rows from `first` on. Rows past m give 0.
template <int Rows>
DEVICE void add_splits(float (&sum)[Rows], const float* splits, int count, int m, int width, int first, int column) {
  constexpr int AT_ONCE = 16 / Rows;  // loads in flight, as their latency is most of the time
#pragma unroll
  for (int r = 0; r < Rows; r++) sum[r] = 0.0f;
#pragma unroll 1
  for (int split = 0; split < count; split += AT_ONCE) {
    float terms[AT_ONCE * Rows];
#pragma unroll
    for (int i = 0; i < AT_ONCE * Rows; i++) {
      int s = split + i / Rows, row = first + i % Rows;
      terms[i] = s < count && row < m ? splits[((i64)s * m + row) * width + column] : 0.0f;
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE * Rows; i++) sum[i % Rows] += terms[i];
  }
}

// Block x finishes that many rows. It needs Rows * width floats of shared memory.
template <int Rows, class T>
struct Finisher {
  const Unfinished<T>& op;
  int first;
  float* low;  // [width][Rows]

  // The whole block calls this. Each block sums its rows of Low for itself, and the first along y stores them.
  DEVICE explicit Finisher(const Unfinished<T>& op) : op(op), first(blockIdx.x * Rows), low(dynamic_shared<float>()) {
    for (int i = threadIdx.x; i < Rows * op.width; i += blockDim.x) {
      int row = first + i % Rows, column = i / Rows;
      float sum[1];
      add_splits(sum, op.low_splits, op.splits, op.m, op.width, row, column);
      low[i] = round_to<T>(sum[0]);
      if (blockIdx.y == 0 && row < op.m) op.low[(i64)row * op.width + column] = from_float<T>(sum[0]);
    }
    __syncthreads();
  }

  // Stores a column of y, and gives it as stored.
  DEVICE void finish(float (&y)[Rows], int column) const {
    add_splits(y, op.y_splits, op.splits, op.m, op.n, first, column);
    int start = op.rank * ((column >= op.part_ends[0]) + (column >= op.part_ends[1]) + (column >= op.part_ends[2]));
    const T* b = op.b + (i64)column * op.width + start;
    float adapted[Rows] = {};
    if (op.rank % 8 == 0) {
      apply<8>(adapted, b, low + start * Rows);
    } else {
      apply<1>(adapted, b, low + start * Rows);
    }
#pragma unroll
    for (int r = 0; r < Rows; r++) {
      T value = from_float<T>(fmaf(op.scale, adapted[r], y[r]));
      if (first + r < op.m) op.y[(i64)(first + r) * op.n + column] = value;
      y[r] = to_float(value);
    }
  }

 private:
  template <int N>
  DEVICE void apply(float (&sum)[Rows], const T* b, const float* part) const {
#pragma unroll 4
    for (int j = 0; j < op.rank; j += N) {
      float factors[N];
      load(factors, b + j);
#pragma unroll
      for (int i = 0; i < N; i++) {
        float x[Rows];
        load(x, part + (j + i) * Rows);
#pragma unroll
        for (int r = 0; r < Rows; r++) sum[r] = fmaf(x[r], factors[i], sum[r]);
      }
    }
  }
};
