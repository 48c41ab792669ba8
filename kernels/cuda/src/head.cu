// The head, around its two matrix products. Each kernel has one block for each row.
//
// With t the target, the gradient of ln p[t] is ((1 - p[t]) W[t] - sum over v != t of p[v] W[v]) / T.
// Only the sum goes through the tensor cores. Were p[t] rounded with the rest, a confident token's
// gradient would be lost in the difference of two nearly equal terms.
#include "prelude.cuh"

ACT_KERNEL(head_gather, head_gather_bf16, head_gather_f32, 256,
           (T* out, const T* x, const int* rows, int width), (out, x, rows, width)) {
  const T* row = x + (i64)rows[blockIdx.x] * width;
  for (int i = threadIdx.x; i < width; i += blockDim.x) out[(i64)blockIdx.x * width + i] = row[i];
}

// Sums of exp(x) and of x exp(x), with x = (logit - top) / temperature.
struct Moments {
  float top, temperature, mass = 0.0f, weighted = 0.0f;

  DEVICE void add(float logit) {
    float x = (logit - top) / temperature, share = expf(x);
    mass += share;
    if (share > 0.0f) weighted += share * x;
  }
  DEVICE void raise(float higher) {
    float shift = (top - higher) / temperature, factor = expf(shift);
    weighted = factor > 0.0f ? (weighted + mass * shift) * factor : 0.0f;
    mass *= factor;
    top = higher;
  }
};

// Scores a row of logits. If `rest` is given it gets 1 - p[target], and the start of the row is
// overwritten with p as T, zero at the target.
ACT_KERNEL(head_softmax, head_softmax_bf16, head_softmax_f32, 1024,
           (float* log_prob, float* entropy, float* rest, float* logits, const int* targets, int vocab, float temperature),
           (log_prob, entropy, rest, logits, targets, vocab, temperature)) {
  float* row = logits + (i64)blockIdx.x * vocab;
  int target = targets[blockIdx.x], threads = blockDim.x;

  // One read of the row gives the sums, each thread's from the largest logit that it has met.
  constexpr int EACH = 8;
  float target_logit = row[target];
  Moments mine{target_logit, temperature};
  for (int first = threadIdx.x; first < vocab; first += EACH * threads) {
    float z[EACH], top = mine.top;
#pragma unroll
    for (int i = 0; i < EACH; i++) {
      int v = first + i * threads;
      z[i] = v < vocab ? row[v] : -INF;
      if (v == target) z[i] = -INF;
      top = fmaxf(top, z[i]);
    }
    mine.raise(top);
#pragma unroll
    for (int i = 0; i < EACH; i++) mine.add(z[i]);
  }
  float top = block_max(mine.top), of_target = (target_logit - top) / temperature;
  mine.raise(top);
  float others = block_sum(mine.mass);
  if (threadIdx.x == 0) mine.add(target_logit);
  float weighted = block_sum(mine.weighted);
  float total = others + expf(of_target);
  if (threadIdx.x == 0) {
    float log_total = of_target == 0.0f ? log1pf(others) : logf(total);
    log_prob[blockIdx.x] = of_target - log_total;
    entropy[blockIdx.x] = log_total - weighted / total;
    if (rest) rest[blockIdx.x] = others / total;
  }
  if (!rest) return;

  // Each round writes only over logits that it or an earlier round has read.
  float share = 1.0f / total;
  for (int first = 0; first < vocab; first += EACH * threads) {
    float z[EACH];
#pragma unroll
    for (int i = 0; i < EACH; i++) {
      int v = first + i * threads + threadIdx.x;
      z[i] = v < vocab ? row[v] : 0.0f;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < EACH; i++) {
      int v = first + i * threads + threadIdx.x;
      if (v >= vocab) continue;
      reinterpret_cast<T*>(row)[v] = from_float<T>(v == target ? 0.0f : expf((z[i] - top) / temperature) * share);
    }
  }
}

// Turns grad from the sum over the other tokens into the gradient.
ACT_KERNEL(head_gradient, head_gradient_bf16, head_gradient_f32, 256,
           (float* grad, const T* w, const int* targets, const float* rest, int width, float temperature),
           (grad, w, targets, rest, width, temperature)) {
  const T* of_target = w + (i64)targets[blockIdx.x] * width;
  float* row = grad + (i64)blockIdx.x * width;
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    row[i] = (rest[blockIdx.x] * to_float(of_target[i]) - row[i]) / temperature;
  }
}

// One block for each row of dx, which looks itself up among the chosen rows.
ACT_KERNEL(head_backward, head_backward_bf16, head_backward_f32, 256,
           (T* dx, const float* grad, const int* rows, const float* scale, int count, int width),
           (dx, grad, rows, scale, count, width)) {
  int row = blockIdx.x, low = 0, high = count - 1;
  while (low < high) {
    int middle = (low + high) / 2;
    if (rows[middle] < row) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  bool chosen = rows[low] == row;
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    dx[(i64)row * width + i] = from_float<T>(chosen ? scale[low] * grad[(i64)low * width + i] : 0.0f);
  }
}
