// RopeStore and its backward. A block takes a token, whose angles it works out once, and each of
// its warps takes whole heads.
#include "prelude.cuh"

constexpr int THREADS = 768;
constexpr int MAX_DIM = 256;
constexpr int PACK = 4, PER_LANE = MAX_DIM / WARP;

// A head in the registers of a warp, in packs that take turns among the lanes. Past its end it is zero.
struct Head {
  float packs[PER_LANE / PACK][PACK] = {};

  template <class T>
  DEVICE Head(const T* head, int dim) {
    each_pack([&](float(&pack)[PACK], int first) {
      if (whole(head, dim, first)) return load(pack, head + first);
#pragma unroll
      for (int i = 0; i < PACK; i++) pack[i] = first + i < dim ? to_float(head[first + i]) : 0.0f;
    });
  }

  template <class T>
  DEVICE void write(T* head, int dim) {
    each_pack([&](float(&pack)[PACK], int first) {
      if (whole(head, dim, first)) return store_whole(head + first, pack);
#pragma unroll
      for (int i = 0; i < PACK; i++) {
        if (first + i < dim) head[first + i] = from_float<T>(pack[i]);
      }
    });
  }

  // Writes all of it, zeros too, to shared memory.
  DEVICE void share(float* head) {
    each_pack([&](float(&pack)[PACK], int first) { store(head + first, pack); });
  }

  DEVICE float& operator[](int i) { return packs[i / PACK][i % PACK]; }

  DEVICE float dot(Head& other) {
    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) sum += (*this)[i] * other[i];
    return warp_sum(sum);
  }

 private:
  template <class T>
  DEVICE static bool whole(const T* head, int dim, int first) { return first + PACK <= dim && (u64)head % sizeof(Pack<T, PACK>) == 0; }

  template <class Visit>
  DEVICE void each_pack(Visit visit) {
#pragma unroll
    for (int p = 0; p < PER_LANE / PACK; p++) visit(packs[p], (p * WARP + lane_id()) * PACK);
  }
};

struct Rope {
  const float *freqs, *q_norm, *k_norm;
  const int *positions, *pool_rows;
  int pairs;
  float eps, scale;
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
  alignas(16) float heads[THREADS / WARP][MAX_DIM];  // where the two elements of a pair meet

  // The whole block calls this. A direction of -1 turns back.
  DEVICE void prepare(const Rope& rope, i64 token, float direction) {
    for (int i = threadIdx.x; i < rope.pairs; i += blockDim.x) {
      float s, c;
      sincosf(__fmul_rn((float)rope.positions[token], rope.freqs[i]), &s, &c);
      cosine[i] = rope.scale * c;
      sine[i] = direction * rope.scale * s;
    }
    __syncthreads();
  }

  DEVICE void apply(Head& x, int pairs) {
    float* head = heads[warp_id()];
    x.share(head);
    __syncwarp();
    for (int i = lane_id(); i < pairs; i += WARP) {
      float first = head[i], second = head[i + pairs];
      head[i] = first * cosine[i] - second * sine[i];
      head[i + pairs] = second * cosine[i] + first * sine[i];
    }
    __syncwarp();
    x = Head(head, MAX_DIM);
  }
};

DEVICE float norm_scale(Head& x, const Rope& rope) { return rsqrtf(x.dot(x) / rope.dim + rope.eps); }

template <class T>
DEVICE void prepare_head(T* out, const T* proj, const float* norm, const Rope& rope, Turn& turn) {
  Head x(proj, rope.dim);
  if (norm) {
    Head gain(norm, rope.dim);
    float scale = norm_scale(x, rope);
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) x[i] = x[i] * scale * gain[i];
  }
  turn.apply(x, rope.pairs);
  x.write(out, rope.dim);
}

ACT_KERNEL(rope_store, rope_store_bf16, rope_store_f32, THREADS,
           (T* q, T* keys, T* values, const T* proj, Rope rope), (q, keys, values, proj, rope)) {
  __shared__ Turn turn;
  i64 token = blockIdx.x;
  i64 pool = (i64)rope.pool_rows[token] * rope.kv_heads * rope.dim;
  turn.prepare(rope, token, 1.0f);
  proj += token * rope.width();
  q += token * rope.heads * rope.dim;
  for (int task = warp_id(); task < rope.heads + 2 * rope.kv_heads; task += blockDim.x / WARP) {
    int head = task - rope.heads;
    if (head < rope.kv_heads) {
      bool query = head < 0;
      prepare_head(query ? q + task * rope.dim : keys + pool + head * rope.dim, proj + (query ? rope.query(task) : rope.key(head)),
                   query ? rope.q_norm : rope.k_norm, rope, turn);
    } else {
      head -= rope.kv_heads;
      Head(proj + rope.value(head), rope.dim).write(values + pool + head * rope.dim, rope.dim);
    }
  }
}

// Turns the gradient back, then takes it through the norm as add_norm_backward does.
template <class T, class Gradient>
DEVICE void prepare_head_backward(T* dx, const Gradient* d_out, const T* proj, const float* norm, const Rope& rope, Turn& back) {
  Head g(d_out, rope.dim);
  back.apply(g, rope.pairs);
  if (norm) {
    Head x(proj, rope.dim), gain(norm, rope.dim);
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) g[i] *= gain[i];
    float scale = norm_scale(x, rope), radial = g.dot(x) / rope.dim * scale * scale;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) g[i] = scale * (g[i] - x[i] * radial);
  }
  g.write(dx, rope.dim);
}

ACT_KERNEL(rope_store_backward, rope_store_backward_bf16, rope_store_backward_f32, THREADS,
           (T* d_proj, const T* dq, const float* d_keys, const float* d_values, const T* proj, Rope rope),
           (d_proj, dq, d_keys, d_values, proj, rope)) {
  __shared__ Turn back;
  i64 token = blockIdx.x;
  i64 pool = (i64)rope.pool_rows[token] * rope.kv_heads * rope.dim;
  back.prepare(rope, token, -1.0f);
  proj += token * rope.width();
  d_proj += token * rope.width();
  dq += token * rope.heads * rope.dim;
  for (int task = warp_id(); task < rope.heads + 2 * rope.kv_heads; task += blockDim.x / WARP) {
    if (int head = task - rope.heads; head < 0) {
      int at = rope.query(task);
      prepare_head_backward(d_proj + at, dq + task * rope.dim, proj + at, rope.q_norm, rope, back);
    } else if (head < rope.kv_heads) {
      int at = rope.key(head);
      prepare_head_backward(d_proj + at, d_keys + pool + head * rope.dim, proj + at, rope.k_norm, rope, back);
    } else {
      head -= rope.kv_heads;
      Head(d_values + pool + head * rope.dim, rope.dim).write(d_proj + rope.value(head), rope.dim);
    }
  }
}
