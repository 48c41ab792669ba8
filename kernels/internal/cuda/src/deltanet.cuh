// The gated delta rule, a chunk of tokens at a time. For one value head, let Q, K and V hold a token
// in each row, S be the state that enters the chunk, and c the running sum of g. Vectors scale rows:
//
//   since = exp(c)    until = exp(c_last - c)    L[i][j] = exp(c[i] - c[j]) for j <= i, else 0
//   P = (Q K') * L    A = (K K') * L below the diagonal    N = inverse(I + A beta) A
//
//   R = V - since K S             what the entering state fails to recall
//   E = R - N (beta R)            the same after the chunk's earlier writes
//   Out = since Q S + P (beta E)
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

// The dynamic shared memory of each launch.
constexpr int SOLVE_SHARED = 51 << 10, SCAN_SHARED = 88 << 10, GRADIENT_SHARED = 98 << 10;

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

// The layer's inputs, and the scratch memory that its kernels pass on.
template <class T>
struct Layer {
  const T* qkv;
  const float* gates;
  float* sums;  // c: [rows, value_heads]
  T *n, *p;     // [rows, value_heads, CHUNK]
  // Only for a backward:
  T *e, *x;              // [rows, value_width]
  T *states, *d_states;  // between the chunks of a segment; see Chunk::boundary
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
  DEVICE Window<T> square(T* matrix) const { return columns(matrix, s.value_heads * CHUNK<T>, head * CHUNK<T>, CHUNK<T>); }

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
  DEVICE Window<T> boundary(T* pool, int row) const { return slot(pool, row / CHUNK<T> - 1); }
};

// A chunk's c and beta. Past its end nothing decays and nothing is written.
template <class T>
struct Gates {
  float c[CHUNK<T>], beta[CHUNK<T>];

  // Needs a barrier before use.
  DEVICE void fetch(const Layer<T>& layer, const Chunk<T>& chunk) {
    if (int i = threadIdx.x; i < CHUNK<T>) {
      c[i] = layer.sums[chunk.sum_at(min(i, chunk.len - 1))];
      beta[i] = i < chunk.len ? layer.gates[chunk.beta_at(i)] : 0.0f;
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
  Tile<T, CHUNK<T>, CHUNK<T>> n, p;
  Tile<T, MAX_DIM, SLICE> state;
  // Each step of a chunk writes a tile of its own, and so needs only one barrier.
  Tile<T, CHUNK<T>, SLICE> input, for_k, for_output;
  // Where keys repeat, the product with N takes back most of R, and would leave its rounding error.
  FineTile<T, CHUNK<T>, SLICE> for_n;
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
};
