// The gradient's norm, and AdamW. Their operands are aligned only to an element.
#include "prelude.cuh"

constexpr int THREADS = 256;

// Each block sums a fixed share of the squares. Even a billion elements leave a thread only
// thousands to add, which float32 does well.
KERNEL(sum_squares, THREADS)(float* partial_sums, const float* x, i64 count) {
  float sum = 0.0f;
#pragma unroll 4
  for (i64 i = (i64)blockIdx.x * THREADS + threadIdx.x; i < count; i += (i64)gridDim.x * THREADS) sum += x[i] * x[i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) partial_sums[blockIdx.x] = sum;
}

KERNEL(sum_squares_total, THREADS)(float* out, const float* partial_sums, int count) {
  float sum = 0.0f;
  for (int i = threadIdx.x; i < count; i += THREADS) sum += partial_sums[i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) *out = sum;
}

// The host works these out in float64: 1 - beta2 would lose four digits in float32.
struct AdamStep {
  float grad_scale;
  float beta1, rest1, beta2, rest2;  // rest is 1 - beta
  float keep;                        // 1 - rate * weight decay
  float size;                        // rate / (1 - beta1^step)
  float root_correction;             // sqrt(1 - beta2^step)
  float eps;
};

KERNEL(adamw, THREADS)(float* param, float* m, float* v, const float* grad, i64 count, AdamStep step) {
  i64 i = (i64)blockIdx.x * THREADS + threadIdx.x;
  if (i >= count) return;
  float g = step.grad_scale * grad[i];
  float mean = step.beta1 * m[i] + step.rest1 * g;
  float square = step.beta2 * v[i] + step.rest2 * g * g;
  float updated = param[i] * step.keep - step.size * (mean / (sqrtf(square) / step.root_correction + step.eps));
  m[i] = mean;
  v[i] = square;
  param[i] = updated;
}
