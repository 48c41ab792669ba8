// The matrix products that every run needs. Each other tile has a file of its own, so that a run can
// go on without one that does not load.
#include "matmul.cuh"

TRAINING_TILE(matmul_forward_64x64x64, matmul_backward_64x64x64, 64, 64, 64, 4)
DECODE_TILE(matmul_decode_64x64x64, matmul_swiglu_64x64x64, 64, 64, 64, 4)

// dY' X, where one side of the result is an adapter's rank.
KERNEL(matmul_gradient_64x64x64, 128, 3)(Product<bf16> p) { multiply<64, 64, 64, 4, true, true>(p); }

constexpr int F32_THREADS = 256;  // 16 by 16, each with 4 by 4 sums
constexpr int F32_SIDE = 64;
constexpr int F32_DEPTH = 32;
typedef float F32Panel[F32_DEPTH][F32_SIDE + 4];

DEVICE void fetch_f32(F32Panel& panel, const Window<float>& window, bool k_across) {
  for (int i = threadIdx.x; i < F32_SIDE * F32_DEPTH; i += F32_THREADS) {
    int side = k_across ? i % F32_SIDE : i / F32_DEPTH, k = k_across ? i / F32_SIDE : i % F32_DEPTH;
    panel[k][side] = window.holds(side, k) ? *window.at(side, k, k_across) : 0.0f;
  }
}

// Every layout in float32, without the tensor cores.
KERNEL(matmul_f32, F32_THREADS)(Product<float> p, int a_k_across, int b_k_across) {
  __shared__ __align__(16) F32Panel a_panel;
  __shared__ __align__(16) F32Panel b_panel;
  const Share<F32_SIDE, F32_SIDE, F32_DEPTH> share(p, blockIdx.x);
  int my_row = threadIdx.x / 16 * 4, my_col = threadIdx.x % 16 * 4;
  int row = share.row + my_row, col = share.col + my_col;
  float sum[16] = {};

  for (int step = 0; step < share.steps; step++) {
    Window<float> a, b;
    share.windows(a, b, p, step);
    fetch_f32(a_panel, a, a_k_across);
    fetch_f32(b_panel, b, b_k_across);
    __syncthreads();
    if (row < p.m && col < p.n) {
      // Summing each step apart keeps the rounding error of a long product small.
      float of_step[16] = {};
#pragma unroll 4
      for (int depth = 0; depth < F32_DEPTH; depth++) {
        float x[4], y[4];
        load(x, &a_panel[depth][my_row]);
        load(y, &b_panel[depth][my_col]);
#pragma unroll
        for (int i = 0; i < 16; i++) of_step[i] = fmaf(x[i / 4], y[i % 4], of_step[i]);
      }
      float factor = step < share.low_steps ? p.scale : 1.0f;
#pragma unroll
      for (int i = 0; i < 16; i++) sum[i] = fmaf(factor, of_step[i], sum[i]);
    }
    __syncthreads();
  }

  float* out = (float*)p.c + (i64)blockIdx.y * p.m * p.c_stride;
#pragma unroll
  for (int i = 0; i < 16; i++) {
    int r = row + i / 4, j = col + i % 4;
    if (r < p.m && j < p.n) out[(i64)r * p.c_stride + j] = sum[i] + (p.bias && blockIdx.y == 0 ? p.bias[j] : 0.0f);
  }
}

// Sets c to scale times the sum of the splits, which are n wide, or with `add` adds that to c.
ACT_KERNEL(matmul_sum, matmul_sum_bf16, matmul_sum_f32, 256,
           (T* c, int c_stride, const float* splits, int split_count, int size, int n, float scale, int add),
           (c, c_stride, splits, split_count, size, n, scale, add)) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size) return;
  float sum = 0.0f;
#pragma unroll 8
  for (int s = 0; s < split_count; s++) sum += splits[(i64)s * size + i];
  T* out = c + (i64)(i / n) * c_stride + i % n;
  *out = from_float<T>(scale * sum + (add ? to_float(*out) : 0.0f));
}
