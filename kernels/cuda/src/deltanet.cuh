// The gated delta rule, a chunk of tokens at a time. For one value head, let Q, K and V hold a token
// in each row, S be the state that enters the chunk, and c the running sum of g. Vectors scale rows:
//
//   since = exp(c)    until = exp(c_last - c)    L[i][j] = exp(c[i] - c[j]) for j <= i, else 0
//   P = (Q K') * L and A = (K K') * L, both below the diagonal
//   N = inverse(I + A beta) A    own = rowsum(Q * K)
//
//   R = V - since K S             what the entering state fails to recall
//   E = R - N (beta R)            the same after the chunk's earlier writes
//   Out = since Q S + P (beta E) + own beta E
//   next S = exp(c_last) S + K' (until beta E)
//
// N and P do not depend on S, so delta_solve finds them for all chunks at once. The rest treats each
// column of S alone, so the scans split the columns among blocks. The state and all sums are float;
// at bf16 only the factors of products are rounded.
#pragma once
#include "delta_layer.cuh"
#include "delta_tile.cuh"

// The tokens in a whole chunk; float tiles must be smaller to fit shared memory.
template <class T>
constexpr int CHUNK = is_bf16<T> ? 64 : 32;
// The columns that a block works on at a time. It has a warp for each Fragment of [CHUNK, SLICE],
// which makes four threads for each token.
constexpr int SLICE = 2 * SIDE;
template <class T>
constexpr int THREADS = 4 * CHUNK<T>;
// Launch bounds. A block waits for memory once a chunk, so where shared memory allows, a second one fills those waits.
#define TWO_BLOCKS THREADS<T>, 2

// The dynamic shared memory of each launch.
constexpr int SOLVE_SHARED = 53 << 10, SCAN_SHARED = 90 << 10, GRADIENT_SHARED = 98 << 10;

// A block of a grid of segments by value heads by slices. The slices of a head are neighbours, so that they run
// together and all but one find what they share in the cache.
struct Place {
  int segment, head, slice;  // slice is its first column

  DEVICE explicit Place(DeltaShape s) {
    u32 slices = ceil_div(s.value_dim, SLICE);
    segment = blockIdx.x / slices / s.value_heads;
    head = blockIdx.x / slices % s.value_heads;
    slice = blockIdx.x % slices * SLICE;
  }
};

template <class Shared, int Bytes>
DEVICE Shared& shared_memory() {
  static_assert(sizeof(Shared) <= Bytes, "the launch gives too little shared memory");
  return *dynamic_shared<Shared>();
}

// Returns the warp's n-th Fragment of a matrix that is Cols wide.
template <class T, int Cols = SLICE>
DEVICE Fragment warp_fragment(int n = 0) {
  int index = warp_id() + n * (THREADS<T> / WARP);
  return Fragment(index / (Cols / SIDE) * SIDE, index % (Cols / SIDE) * SIDE);
}

// The Fragments that each warp has of [CHUNK, CHUNK], and of [MAX_DIM, SLICE].
template <class T>
constexpr int SQUARE_FRAGMENTS = CHUNK<T> / SLICE;
template <class T>
constexpr int STATE_FRAGMENTS = MAX_DIM / CHUNK<T>;

// A step of dg is a sum over the value dims, stored as a term for each Fragment across them.
constexpr int STEP_TERMS = MAX_DIM / SIDE;

// The layer's inputs, and the scratch memory that its kernels pass on.
template <class T>
struct Layer {
  const T* qkv;
  const float* gates;
  float *sums, *own;  // c and own: [rows, value_heads]
  float *n, *p;       // [rows, value_heads, CHUNK]
  // Only for a backward:
  T *e, *x;      // [rows, value_width]
  float* steps;  // [rows, value_heads, STEP_TERMS]; see deltanet_backward.cu
  // Between the chunks of a segment; see Chunk::boundary.
  float* states;
  T* d_states;
  DeltaShape s;
};

// Finds one head's part of each matrix, for the rows of one chunk.
template <class T>
struct Chunk {
  DeltaShape s;
  int start, len, head;

  template <class U>
  DEVICE Window<U> columns(U* matrix, int width, int first, int count) const {
    return {matrix + (i64)start * width + first, width, len, count};
  }
  template <class U>
  DEVICE Window<U> q(U* qkv) const { return columns(qkv, s.channels(), s.q_at(head), s.key_dim); }
  template <class U>
  DEVICE Window<U> k(U* qkv) const { return columns(qkv, s.channels(), s.k_at(head), s.key_dim); }
  template <class U>
  DEVICE Window<U> v(U* qkv) const { return columns(qkv, s.channels(), s.v_at(head), s.value_dim); }
  template <class U>
  DEVICE Window<U> values(U* matrix) const { return columns(matrix, s.value_width(), head * s.value_dim, s.value_dim); }
  DEVICE Window<float> square(float* matrix) const { return columns(matrix, s.value_heads * CHUNK<T>, head * CHUNK<T>, CHUNK<T>); }
  // Only the terms of the slices that exist.
  DEVICE Window<float> steps(float* matrix) const {
    return columns(matrix, s.value_heads * STEP_TERMS, head * STEP_TERMS, ceil_div(s.value_dim, SLICE) * (SLICE / SIDE));
  }

  // Whether a Fragment of a lower triangular [CHUNK, CHUNK] holds more than zeros.
  DEVICE bool is_causal(const Fragment& f) const { return f.col <= f.row && f.row < len; }

  DEVICE i64 g_at(int token) const { return (i64)(start + token) * 2 * s.value_heads + head; }
  DEVICE i64 beta_at(int token) const { return g_at(token) + s.value_heads; }
  DEVICE i64 sum_at(int token) const { return (i64)(start + token) * s.value_heads + head; }

  // The window of NO_SLOT is empty.
  template <class U>
  DEVICE Window<U> slot(U* pool, int index) const {
    return {pool + s.state_at(max(index, 0), head), s.value_dim, index == NO_SLOT ? 0 : s.key_dim, s.value_dim};
  }
  // The state between a whole chunk and the one that starts at `row`. Such rows are at least a
  // chunk apart, so they need no table, and short segments need no memory.
  template <class U>
  DEVICE Window<U> boundary(U* pool, int row) const { return slot(pool, row / CHUNK<T> - 1); }

  // The state that enters the chunk, once a replay has run.
  DEVICE Window<const float> entering(const float* pool, const float* states, const Segment& segment) const {
    return start == segment.start ? slot(pool, segment.from) : boundary(states, start);
  }
};

// A chunk's c, beta and own. Past its end nothing decays and nothing is written.
template <class T>
struct Gates {
  float c[CHUNK<T>], beta[CHUNK<T>], own[CHUNK<T>];

  // Needs a barrier before use.
  DEVICE void fetch(const Layer<T>& layer, const Chunk<T>& chunk) {
    if (int i = threadIdx.x; i < CHUNK<T>) {
      c[i] = layer.sums[chunk.sum_at(min(i, chunk.len - 1))];
      beta[i] = i < chunk.len ? layer.gates[chunk.beta_at(i)] : 0.0f;
      own[i] = i < chunk.len ? layer.own[chunk.sum_at(i)] : 0.0f;
    }
  }

  // All are exp of a difference that is not positive: a quotient of two would underflow to 0/0.
  DEVICE float since(int i) const { return expf(c[i]); }
  DEVICE float until(int i) const { return between(CHUNK<T> - 1, i); }
  DEVICE float whole() const { return since(CHUNK<T> - 1); }
  DEVICE float between(int i, int j) const { return j <= i ? expf(c[i] - c[j]) : 0.0f; }
};

// The shared memory of a scan.
template <class T>
struct ScanTiles {
  Tile<T, CHUNK<T>, MAX_DIM> q, k;
  Tile<T, CHUNK<T>, SLICE> input;
  FineTile<T, MAX_DIM, SLICE> state;
  // Each step of a chunk writes a tile of its own, and so needs only one barrier.
  FineTile<T, CHUNK<T>, SLICE> for_n, for_k, for_output;
  Gates<T> gates;
};

// A slice of the columns of a head's state, or of its gradient, in the registers of a block.
template <class T>
struct StateSlice {
  Fragment parts[STATE_FRAGMENTS<T>];

  template <class Visit>
  DEVICE void each(Visit visit) {
#pragma unroll
    for (int n = 0; n < STATE_FRAGMENTS<T>; n++) visit(parts[n]);
  }

  DEVICE explicit StateSlice(Window<const float> w) {
#pragma unroll
    for (int n = 0; n < STATE_FRAGMENTS<T>; n++) parts[n] = warp_fragment<T>(n);
    each([&](Fragment& part) { part.read(w); });
  }

  template <class U>
  DEVICE void write(Window<U> w) {
    each([&](Fragment& part) { part.write(w); });
  }

  DEVICE void scale(float factor) {
    each([&](Fragment& part) { part = part.scaled([&](int) { return factor; }); });
  }

  // Adds a' b, over that many tokens.
  DEVICE void add(const Tile<T, CHUNK<T>, MAX_DIM>& a, const FineTile<T, CHUNK<T>, SLICE>& b, int tokens, bool fine = true) {
    multiply<STATE_FRAGMENTS<T>>(parts, a.transposed(), b, tokens, fine);
  }

  // Returns the thread's share of the inner product.
  DEVICE float dot(const StateSlice& other) const {
    float sum = 0.0f;
#pragma unroll
    for (int n = 0; n < STATE_FRAGMENTS<T>; n++) parts[n].each([&](int i, int, int) { sum += parts[n][i] * other.parts[n][i]; });
    return sum;
  }
};

// Calls visit(term, sum) with each row sum of a warp's Fragment of a slice, and that sum's place in
// the next token's step. The chunk's last token has no next.
template <class Visit>
DEVICE void each_step(Window<float> steps, int slice, const Fragment& f, Visit visit) {
#pragma unroll
  for (int half = 0; half < 2; half++) {
    float sum = warp_sum<4>(f[2 * half] + f[2 * half + 1] + f[2 * half + 4] + f[2 * half + 5]);
    int next = f.lane_row(half) + 1;
    if (lane_id() % 4 == 0 && next < steps.rows) visit(*steps.at(next, (slice + f.col) / SIDE), sum);
  }
}
