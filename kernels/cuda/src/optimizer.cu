// The gradient's norm, and AdamW. Their operands are aligned only to an element.
#include "prelude.cuh"

constexpr int THREADS = 256;
constexpr int PACK = 4;

// The n-th pack of a vector that starts `skew` elements past a multiple of 16 bytes. The first and the last may be
// partial, and move an element at a time, as do all if the skew is negative. What is missing reads as zero.
struct Share {
  i64 first, count;
  bool whole;

  DEVICE Share(i64 n, i64 count, int skew)
      : first(n * PACK - max(skew, 0)), count(count), whole(skew >= 0 && first >= 0 && first + PACK <= count) {}
  DEVICE bool has(int i) const { return first + i >= 0 && first + i < count; }

  DEVICE void read(float (&out)[PACK], const float* x) const {
    if (whole) return load(out, x + first);
#pragma unroll
    for (int i = 0; i < PACK; i++) out[i] = has(i) ? x[first + i] : 0.0f;
  }

  DEVICE void write(float* x, const float (&values)[PACK]) const {
    if (whole) return store_whole(x + first, values);
#pragma unroll
    for (int i = 0; i < PACK; i++) {
      if (has(i)) x[first + i] = values[i];
    }
  }
};

DEVICE int skew_of(const float* x) { return (u64)x / sizeof(float) % PACK; }

// Each block sums a fixed share of the squares. Even a billion elements leave a thread only
// thousands to add, which float32 does well.
KERNEL(sum_squares, THREADS)(float* partial_sums, const float* x, i64 count) {
  float sum = 0.0f;
  for (i64 n = (i64)blockIdx.x * THREADS + threadIdx.x; (n - 1) * PACK < count; n += (i64)gridDim.x * THREADS) {
    float pack[PACK];
    Share(n, count, skew_of(x)).read(pack, x);
#pragma unroll
    for (int i = 0; i < PACK; i++) sum += pack[i] * pack[i];
  }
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
  int skew = skew_of(param);
  if (skew != skew_of(m) || skew != skew_of(v) || skew != skew_of(grad)) skew = -1;
  Share share((i64)blockIdx.x * THREADS + threadIdx.x, count, skew);
  float value[PACK], mean[PACK], square[PACK], gradient[PACK];
  share.read(value, param);
  share.read(mean, m);
  share.read(square, v);
  share.read(gradient, grad);
#pragma unroll
  for (int i = 0; i < PACK; i++) {
    float g = step.grad_scale * gradient[i];
    mean[i] = step.beta1 * mean[i] + step.rest1 * g;
    square[i] = step.beta2 * square[i] + step.rest2 * g * g;
    value[i] = value[i] * step.keep - step.size * (mean[i] / (sqrtf(square[i]) / step.root_correction + step.eps));
  }
  share.write(m, mean);
  share.write(v, square);
  share.write(param, value);
}
