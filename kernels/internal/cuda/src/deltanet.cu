// DeltaNet's forward: by chunks as deltanet.cuh describes, or one token for a Decode pass.
#include "deltanet.cuh"

template <class T>
struct SolveTiles {
  Tile<T, CHUNK<T>, MAX_DIM> q, k;
  Tile<float, CHUNK<T>, CHUNK<T>> a;
  Gates<T> gates;
};

// Solves N = A - A beta N by forward substitution, in float. Four lanes share a column, and each
// keeps every fourth row.
template <class T>
DEVICE void substitute(Window<float> out, const SolveTiles<T>& tiles) {
  constexpr int C = CHUNK<T>;
  int col = threadIdx.x / 4, phase = threadIdx.x % 4;
  float n[C / 4];
#pragma unroll
  for (int m = 0; m < C / 4; m++) n[m] = tiles.a(4 * m + phase, col);
#pragma unroll
  for (int known = 0; known < C / 4; known++) {
    if (4 * known >= out.rows) break;
#pragma unroll 1
    for (int row = 4 * known; row < 4 * known + 4; row++) {
      float written = tiles.gates.beta[row] * shuffle(n[known], lane_id() - phase + row % 4);
#pragma unroll
      for (int m = known; m < C / 4; m++) n[m] -= tiles.a(4 * m + phase, row) * written;
    }
    if (out.holds(4 * known + phase, col)) *out.at(4 * known + phase, col) = n[known];
  }
}

// Finds c, own, N and P. The grid is chunks by value heads.
ACT_KERNEL(delta_solve, THREADS<T>, (Layer<T> layer, const Piece* chunks), (layer, chunks)) {
  auto& tiles = shared_memory<SolveTiles<T>, SOLVE_SHARED>();
  Gates<T>& gates = tiles.gates;
  Chunk<T> chunk{layer.s, chunks[blockIdx.x].start, chunks[blockIdx.x].len, (int)blockIdx.y};
  tiles.q.fetch(chunk.q(layer.qkv));
  tiles.k.fetch(chunk.k(layer.qkv));

  int token = threadIdx.x;
  if (token < CHUNK<T>) {
    gates.c[token] = token < chunk.len ? layer.gates[chunk.g_at(token)] : 0.0f;
    gates.beta[token] = token < chunk.len ? layer.gates[chunk.beta_at(token)] : 0.0f;
  }
  __syncthreads();
  if (token == 0) {  // in order, so that rounding never lets c rise
    for (int i = 1; i < CHUNK<T>; i++) gates.c[i] += gates.c[i - 1];
  }
  await_tiles();
  if (token < chunk.len) layer.sums[chunk.sum_at(token)] = gates.c[token];

  for (int n = 0; n < SQUARE_FRAGMENTS<T>; n++) {
    Fragment p = warp_fragment<T, CHUNK<T>>(n), a = p;
    if (chunk.is_causal(p)) {
      multiply(p, tiles.q.plain(), tiles.k.transposed(), 0, layer.s.key_dim);
      multiply(a, tiles.k.plain(), tiles.k.transposed(), 0, layer.s.key_dim);
      p.each([&](int i, int row, int col) {
        if (col == row && row < chunk.len) layer.own[chunk.sum_at(row)] = p[i];
        float decay = col < row ? gates.between(row, col) : 0.0f;
        p[i] *= decay;
        a[i] *= decay;
      });
    }
    p.write(chunk.square(layer.p));
    tiles.a.put(a);
  }
  __syncthreads();
  substitute(chunk.square(layer.n), tiles);
}

// Carries the state through a segment. The grid is segments by value heads by slices.
//
// Given d_out in place of out, it replays the forward for a backward: it leaves the pool alone, and
// keeps E, the states between chunks, and its half of the steps of dg.
ACT_KERNEL(delta_scan, ONE_BLOCK, (T* out, float* pool, const T* d_out, Layer<T> layer, const Segment* segments),
           (out, pool, d_out, layer, segments)) {
  auto& tiles = shared_memory<ScanTiles<T>, SCAN_SHARED>();
  const Gates<T>& gates = tiles.gates;
  Segment segment = segments[blockIdx.x];
  int slice = blockIdx.z * SLICE, end = segment.start + segment.len, key_dim = layer.s.key_dim;
  Chunk<T> chunk{layer.s, segment.start, 0, (int)blockIdx.y};
  StateSlice<T> state(chunk.slot((const float*)pool, segment.from).from(0, slice));
  const Fragment zero = warp_fragment<T>();
  bool replay = !out;  // only dg needs every product to be fine

  for (; chunk.start < end; chunk.start += CHUNK<T>) {
    chunk.len = min(CHUNK<T>, end - chunk.start);
    tiles.q.fetch(chunk.q(layer.qkv));
    tiles.k.fetch(chunk.k(layer.qkv));
    tiles.input.fetch(chunk.v(layer.qkv).from(0, slice));
    tiles.gates.fetch(layer, chunk);
    Stripe<T, CHUNK<T>, false> n(chunk.square(layer.n), zero.row), p(chunk.square(layer.p), zero.row);
    Fragment d_o = zero;
    if (replay) {
      d_o.read(chunk.values(d_out).from(0, slice));
      if (chunk.start > segment.start) state.write(chunk.boundary(layer.states, chunk.start).from(0, slice));
    }
    state.each([&](Fragment& part) { tiles.state.put(part, replay); });
    await_tiles();

    Fragment recalled = zero, e = tiles.input.get(zero.row, zero.col);
    multiply(recalled, tiles.k.plain(), tiles.state, 0, key_dim, replay);
    recalled = recalled.scaled([&](int i) { return gates.since(i); });
    e.add(recalled, -1.0f);
    tiles.for_n.put(e.scaled([&](int i) { return gates.beta[i]; }));
    __syncthreads();

    // Always fine: where keys repeat, this takes back most of R, and would leave its rounding error.
    Fragment mended = zero;
    multiply(mended, n, tiles.for_n);
    e.add(mended, -1.0f);
    recalled.add(mended);
    tiles.for_output.put(e.scaled([&](int i) { return gates.beta[i]; }), replay);
    tiles.for_k.put(e.scaled([&](int i) { return gates.beta[i] * gates.until(i); }), replay);
    __syncthreads();

    Fragment o = zero;
    multiply(o, tiles.q.plain(), tiles.state, 0, key_dim, replay);
    o = o.scaled([&](int i) { return gates.since(i); });
    multiply(o, p, tiles.for_output, replay);
    auto own_write = [&](int i) { return gates.own[i] * gates.beta[i]; };
    if (replay) {
      e.write(chunk.values(layer.e).from(0, slice));
      o.add(recalled.scaled(own_write), -1.0f);
      o.each([&](int i, int, int) { o[i] *= d_o[i]; });
      each_step(chunk.steps(layer.steps), slice, o, [](float& term, float sum) { term = -sum; });
    } else {
      o.add(e.scaled(own_write));
      o.write(chunk.values(out).from(0, slice));
    }
    state.each([&](Fragment& part) {
      if (part.row >= key_dim) return;
      part = part.scaled([&](int) { return gates.whole(); });
      multiply(part, tiles.k.transposed(), tiles.for_k, 0, chunk.len, replay);
    });
    __syncthreads();
  }
  if (!replay) state.write(chunk.slot(pool, segment.to).from(0, slice));
}

constexpr int STEP_THREADS = 256;

// Takes one token, with one read and one write of the state. The grid is segments by value heads by
// slices. A lane has a column of the slice, and a warp some of the rows.
ACT_KERNEL(delta_step, STEP_THREADS, (T* out, float* pool, const T* qkv, const float* gates, const Segment* segments, DeltaShape s),
           (out, pool, qkv, gates, segments, s)) {
  static_assert(SLICE == WARP, "");
  constexpr int WARPS = STEP_THREADS / WARP, ROWS = MAX_DIM / WARPS;
  __shared__ float q[MAX_DIM], k[MAX_DIM], k_sums[WARPS][SLICE], q_sums[WARPS][SLICE], overlaps[WARPS];
  Segment segment = segments[blockIdx.x];
  Chunk<T> token{s, segment.start, 1, (int)blockIdx.y};
  int first = warp_id() * ROWS, col = blockIdx.z * SLICE + lane_id();

  Window<float> from = token.slot(pool, segment.from).from(first, col), to = token.slot(pool, segment.to).from(first, col);
  float state[ROWS];
#pragma unroll
  for (int i = 0; i < ROWS; i++) state[i] = from.holds(i, 0) ? *from.at(i, 0) : 0.0f;
  if (int i = threadIdx.x; i < MAX_DIM) {
    q[i] = i < s.key_dim ? to_float(*token.q(qkv).at(0, i)) : 0.0f;
    k[i] = i < s.key_dim ? to_float(*token.k(qkv).at(0, i)) : 0.0f;
  }
  float v = col < s.value_dim ? to_float(*token.v(qkv).at(0, col)) : 0.0f;
  float decay = expf(gates[token.g_at(0)]), beta = gates[token.beta_at(0)];
  __syncthreads();

  // Out = S' q + (q . k) written, for the decayed S; so one round of sums serves both k and q.
  float by_k = 0.0f, by_q = 0.0f, overlap = 0.0f;
#pragma unroll
  for (int i = 0; i < ROWS; i++) {
    state[i] *= decay;
    by_k += k[first + i] * state[i];
    by_q += q[first + i] * state[i];
    overlap += q[first + i] * k[first + i];
  }
  k_sums[warp_id()][lane_id()] = by_k;
  q_sums[warp_id()][lane_id()] = by_q;
  if (lane_id() == 0) overlaps[warp_id()] = overlap;
  __syncthreads();

  by_k = by_q = overlap = 0.0f;
#pragma unroll
  for (int w = 0; w < WARPS; w++) {
    by_k += k_sums[w][lane_id()];
    by_q += q_sums[w][lane_id()];
    overlap += overlaps[w];
  }
  float written = beta * (v - by_k);
#pragma unroll
  for (int i = 0; i < ROWS; i++) {
    if (to.holds(i, 0)) *to.at(i, 0) = state[i] + k[first + i] * written;
  }
  if (warp_id() == 0 && col < s.value_dim) *token.values(out).at(0, col) = from_float<T>(by_q + overlap * written);
}
