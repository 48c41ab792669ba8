// RopeStore and its backward. A block takes a token, whose angles it works out once, and each of
// its warps takes whole heads.
#include "prelude.cuh"

constexpr int THREADS = 256;
constexpr int MAX_DIM = 256;
constexpr int PER_LANE = MAX_DIM / WARP;

struct Rope {
  const float *freqs, *q_norm, *k_norm;
  const int *positions, *pool_rows;
  int pairs;
  float eps;
  int heads, kv_heads, dim, q_stride;

  // Where things lie in a row of the projection.
  DEVICE int query(int head) const { return head * q_stride; }
  DEVICE int key(int head) const { return heads * q_stride + head * dim; }
  DEVICE int value(int head) const { return key(kv_heads + head); }
  DEVICE int width() const { return value(kv_heads); }
};

// The cosines and sines of a token.
struct Turn {
  float cosine[MAX_DIM / 2], sine[MAX_DIM / 2];

  // The whole block calls this. A direction of -1 turns back.
  DEVICE void prepare(const Rope& rope, i64 token, float direction) {
    for (int i = threadIdx.x; i < rope.pairs; i += blockDim.x) {
      float s, c;
      sincosf(__fmul_rn((float)rope.positions[token], rope.freqs[i]), &s, &c);
      cosine[i] = c;
      sine[i] = direction * s;
    }
    __syncthreads();
  }

  // Returns element i of a turned head, whose elements x(i) gives.
  template <class Head>
  DEVICE float apply(int pairs, int i, Head x) const {
    if (i < pairs) return x(i) * cosine[i] - x(i + pairs) * sine[i];
    if (i < 2 * pairs) return x(i) * cosine[i - pairs] + x(i - pairs) * sine[i - pairs];
    return x(i);
  }
};

template <class T>
DEVICE float norm_scale(const T* x, const Rope& rope) {
  float squares = 0.0f;
  for (int i = lane_id(); i < rope.dim; i += WARP) squares += to_float(x[i]) * to_float(x[i]);
  return rsqrtf(warp_sum(squares) / rope.dim + rope.eps);
}

template <class T>
DEVICE void prepare_head(T* out, const T* x, const float* norm, const Rope& rope, const Turn& turn) {
  float scale = norm ? norm_scale(x, rope) : 1.0f;
  auto normed = [&](int i) { return norm ? to_float(x[i]) * scale * norm[i] : to_float(x[i]); };
  for (int i = lane_id(); i < rope.dim; i += WARP) out[i] = from_float<T>(turn.apply(rope.pairs, i, normed));
}

ACT_KERNEL(rope_store, THREADS, (T* q, T* keys, T* values, const T* proj, Rope rope), (q, keys, values, proj, rope)) {
  __shared__ Turn turn;
  i64 token = blockIdx.x;
  turn.prepare(rope, token, 1.0f);
  proj += token * rope.width();
  q += token * rope.heads * rope.dim;
  i64 pool = (i64)rope.pool_rows[token] * rope.kv_heads * rope.dim;
  for (int task = warp_id(); task < rope.heads + rope.kv_heads; task += blockDim.x / WARP) {
    if (int head = task - rope.heads; head < 0) {
      prepare_head(q + task * rope.dim, proj + rope.query(task), rope.q_norm, rope, turn);
    } else {
      prepare_head(keys + pool + head * rope.dim, proj + rope.key(head), rope.k_norm, rope, turn);
    }
  }
  for (int i = threadIdx.x; i < rope.kv_heads * rope.dim; i += blockDim.x) values[pool + i] = proj[rope.value(0) + i];
}

// Turns the gradient back, then takes it through the norm as add_norm_backward does.
template <class T, class Gradient>
DEVICE void prepare_head_backward(T* dx, const Gradient* d_out, const T* x, const float* norm, const Rope& rope,
                                  const Turn& back) {
  auto incoming = [&](int i) { return to_float(d_out[i]); };
  float g[PER_LANE], along = 0.0f;
#pragma unroll
  for (int j = 0; j < PER_LANE; j++) {
    int i = j * WARP + lane_id();
    g[j] = i < rope.dim ? back.apply(rope.pairs, i, incoming) : 0.0f;
    if (norm && i < rope.dim) {
      g[j] *= norm[i];
      along += g[j] * to_float(x[i]);
    }
  }
  float scale = norm ? norm_scale(x, rope) : 1.0f;
  float radial = norm ? warp_sum(along) / rope.dim * scale * scale : 0.0f;
#pragma unroll
  for (int j = 0; j < PER_LANE; j++) {
    int i = j * WARP + lane_id();
    if (i < rope.dim) dx[i] = from_float<T>(norm ? scale * (g[j] - to_float(x[i]) * radial) : g[j]);
  }
}

ACT_KERNEL(rope_store_backward, THREADS,
           (T* d_proj, const T* dq, const float* d_keys, const float* d_values, const T* proj, Rope rope),
           (d_proj, dq, d_keys, d_values, proj, rope)) {
  __shared__ Turn back;
  i64 token = blockIdx.x;
  back.prepare(rope, token, -1.0f);
  proj += token * rope.width();
  d_proj += token * rope.width();
  dq += token * rope.heads * rope.dim;
  i64 pool = (i64)rope.pool_rows[token] * rope.kv_heads * rope.dim;
  for (int task = warp_id(); task < rope.heads + rope.kv_heads; task += blockDim.x / WARP) {
    if (int head = task - rope.heads; head < 0) {
      int at = rope.query(task);
      prepare_head_backward(d_proj + at, dq + task * rope.dim, proj + at, rope.q_norm, rope, back);
    } else {
      int at = rope.key(head);
      prepare_head_backward(d_proj + at, d_keys + pool + head * rope.dim, proj + at, rope.k_norm, rope, back);
    }
  }
  for (int i = threadIdx.x; i < rope.kv_heads * rope.dim; i += blockDim.x) {
    d_proj[rope.value(0) + i] = from_float<T>(d_values[pool + i]);
  }
}
