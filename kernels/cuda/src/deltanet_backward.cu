// DeltaNet's backward, in the terms of deltanet.cuh, after delta_solve and a replay by delta_scan.
// With G the gradient of the state that leaves a chunk, only this much is serial:
//
//   Y = P' dOut + own dOut + until K G
//   X = Y - N' (beta Y)           the gradient of what each token writes
//   dV = beta X
//   earlier G = exp(c_last) G + Q' (since dOut) - K' (since dV)
//
// The rest is found for all chunks at once. With U = beta E:
//
//   dP = (dOut U') * L    dA = -(dV U') * L below the diagonal
//   dQ = since dOut S' + dP K
//   dK = until U G' - since dV S' + dP' Q + (dA + dA') K
//   dbeta = rowsum(X * E)
//
// The scans also find dg, as a running sum of steps. The chunk's first token has <S, earlier G>. Each
// next one adds rowsum(dV * V - dOut * Out) of the token before: raising one c alone is the same as
// scaling that token's Out up and its V down. Both sides leave out own beta rowsum(dOut * V), which
// would drown the rest where decay is strong.
//
// The steps nearly cancel, most of all where keys repeat and nothing decays, and any one factor
// rounded to bf16 can put dg off by 1%. So every product of the replay and of the backward scan is fine.
#include "deltanet.cuh"

// Carries G back through a segment. Each block takes a Place. The gradient of
// the state that each segment read goes to its own slot of d_read, for add_to_parents.
ACT_KERNEL(delta_scan_backward, delta_scan_backward_bf16, delta_scan_backward_f32, TWO_BLOCKS,
           (T* d_qkv, float* d_read, const float* pool, const float* d_pool, const T* d_out, Layer<T> layer,
            const Segment* segments),
           (d_qkv, d_read, pool, d_pool, d_out, layer, segments)) {
  auto& tiles = shared_memory<ScanTiles<T>, SCAN_SHARED>();
  const Gates<T>& gates = tiles.gates;
  const Place place(layer.s);
  Segment segment = segments[place.segment];
  int slice = place.slice, end = segment.start + segment.len, key_dim = layer.s.key_dim;
  Chunk<T> chunk{layer.s, segment.start + (segment.len - 1) / CHUNK<T> * CHUNK<T>, 0, place.head};
  StateSlice<T> gradient(chunk.slot(d_pool, segment.to).from(0, slice));
  const Fragment zero = warp_fragment<T>();

  for (; chunk.start >= segment.start; chunk.start -= CHUNK<T>) {
    chunk.len = min(CHUNK<T>, end - chunk.start);
    tiles.q.fetch(chunk.q(layer.qkv));
    tiles.k.fetch(chunk.k(layer.qkv));
    tiles.input.fetch(chunk.values(d_out).from(0, slice));
    Stripe<T, CHUNK<T>, true> p(chunk.square(layer.p), zero.row);
    if (int next = chunk.start + CHUNK<T>; next < end) gradient.write(chunk.boundary(layer.d_states, next).from(0, slice));
    gradient.each([&](Fragment& part) { tiles.state.put(part); });
    tiles.gates.fetch(layer, chunk);
    await_tiles();

    // X is the sum of a part through the token's own Out, and one through later tokens.
    Fragment later = zero, through_state = zero;
    multiply(later, p, tiles.input);
    // N takes the registers of P, and arrives during the next product.
    Stripe<T, CHUNK<T>, true> n(chunk.square(layer.n), zero.row);
    multiply(&through_state, tiles.k.plain(), tiles.state, key_dim);
    later.add(through_state.scaled([&](int i) { return gates.until(i); }));
    Fragment d_o = tiles.input.get(zero.row, zero.col);
    Fragment x = d_o.scaled([&](int i) { return gates.own[i]; });
    x.add(later);
    tiles.for_n.put(x.scaled([&](int i) { return gates.beta[i]; }));
    tiles.for_output.put(d_o.scaled([&](int i) { return gates.since(i); }));
    __syncthreads();

    Fragment undone = zero;
    multiply(undone, n, tiles.for_n);
    x.add(undone, -1.0f);
    later.add(undone, -1.0f);
    Fragment v = zero;
    v.read(chunk.v(layer.qkv).from(0, slice));
    x.write(chunk.values(layer.x).from(0, slice));
    Fragment dv = x.scaled([&](int i) { return gates.beta[i]; });
    dv.write(chunk.v(d_qkv).from(0, slice));
    tiles.for_k.put(dv.scaled([&](int i) { return -gates.since(i); }));
    __syncthreads();

    Window<float> steps = chunk.steps(layer.steps);
    v.each([&](int i, int row, int) { v[i] *= gates.beta[row] * later[i]; });
    each_step(steps, slice, v, [](float& term, float sum) { term += sum; });

    gradient.scale(gates.whole());
    gradient.add(tiles.q, tiles.for_output, chunk.len);
    StateSlice<T> state(chunk.entering(pool, layer.states, segment).from(0, slice));
    gradient.add(tiles.k, tiles.for_k, chunk.len);
    float first = block_sum(gradient.dot(state));  // also the barrier for the next chunk's tiles
    if (int i = threadIdx.x; i < SLICE / SIDE) *steps.at(0, slice / SIDE + i) = i == 0 ? first : 0.0f;
  }
  if (segment.from != NO_SLOT) gradient.write(chunk.slot(d_read, place.segment).from(0, slice));
}

template <class T>
struct GradientTiles {
  Tile<T, CHUNK<T>, MAX_DIM> d_out, x, e;
  Tile<T, CHUNK<T>, CHUNK<T>> dp, da;
  // One slice of the key dims:
  Tile<T, CHUNK<T>, SLICE> q, k;
  Tile<T, SLICE, MAX_DIM> state, d_state;
  Gates<T> gates;
  float steps[CHUNK<T>];
};

// Adds up the terms of each step of dg, with four threads to a token. Needs a barrier before use.
template <class T>
DEVICE void gather_steps(GradientTiles<T>& tiles, Window<float> terms) {
  int token = threadIdx.x / 4;
  float step = 0.0f;
  for (int i = threadIdx.x % 4; terms.holds(token, i); i += 4) step += *terms.at(token, i);
  step = warp_sum<4>(step);
  if (threadIdx.x % 4 == 0) tiles.steps[token] = step;
}

// Finds dg and dbeta, with four threads to a token.
template <class T>
DEVICE void write_gates(float* d_gates, const GradientTiles<T>& tiles, const Chunk<T>& chunk) {
  int token = threadIdx.x / 4;
  float dg = 0.0f, d_beta = 0.0f;
  for (int i = threadIdx.x % 4; i < chunk.s.value_dim; i += 4) d_beta += tiles.x(token, i) * tiles.e(token, i);
  d_beta = warp_sum<4>(d_beta);
  if (threadIdx.x % 4 != 0 || token >= chunk.len) return;
  for (int i = 0; i <= token; i++) dg += tiles.steps[i];
  d_gates[chunk.g_at(token)] = dg;
  d_gates[chunk.beta_at(token)] = d_beta;
}

// Finds dP and dA from the tiles that span the value dims.
template <class T>
DEVICE void find_squares(GradientTiles<T>& tiles, const Chunk<T>& chunk) {
  const Gates<T>& gates = tiles.gates;
#pragma unroll 1
  for (int n = 0; n < SQUARE_FRAGMENTS<T>; n++) {
    Fragment dp = warp_fragment<T, CHUNK<T>>(n), da = dp;
    if (chunk.is_causal(dp)) {
      multiply(dp, tiles.d_out.plain(), tiles.e.transposed(), 0, chunk.s.value_dim);
      multiply(da, tiles.x.plain(), tiles.e.transposed(), 0, chunk.s.value_dim);
      dp.each([&](int i, int row, int col) {
        float factor = gates.between(row, col) * gates.beta[col];
        dp[i] *= factor;
        da[i] *= col < row ? -gates.beta[row] * factor : 0.0f;
      });
    }
    tiles.dp.put(dp);
    tiles.da.put(da);
  }
}

// Adds tokens state' to sum, with each row times factor(row).
template <class T, class Factor>
DEVICE void add_product(Fragment& sum, const Tile<T, CHUNK<T>, MAX_DIM>& tokens, const Tile<T, SLICE, MAX_DIM>& state, int dim,
                        Factor factor) {
  Fragment product = warp_fragment<T>();
  multiply(product, tokens.plain(), state.transposed(), 0, dim);
  sum.add(product.scaled(factor));
}

// Adds a value head's share to one slice of dQ and dK.
template <class T>
DEVICE void add_slice(Fragment& dq, Fragment& dk, const GradientTiles<T>& tiles, const Chunk<T>& chunk) {
  const Gates<T>& gates = tiles.gates;
  const Fragment zero = warp_fragment<T>();
  int value_dim = chunk.s.value_dim, seen = min(zero.row + SIDE, chunk.len);
  if (zero.row >= chunk.len) return;

  add_product(dq, tiles.d_out, tiles.state, value_dim, [&](int i) { return gates.since(i); });
  add_product(dk, tiles.e, tiles.d_state, value_dim, [&](int i) { return gates.until(i) * gates.beta[i]; });
  add_product(dk, tiles.x, tiles.state, value_dim, [&](int i) { return -gates.since(i) * gates.beta[i]; });

  multiply(dq, tiles.dp.plain(), tiles.k.plain(), 0, seen);
  multiply(dk, tiles.da.plain(), tiles.k.plain(), 0, seen);
  multiply(dk, tiles.dp.transposed(), tiles.q.plain(), zero.row, chunk.len);
  multiply(dk, tiles.da.transposed(), tiles.k.plain(), zero.row, chunk.len);
}

// A warp's Fragment of each slice of the key dims. Registers cannot be indexed, so the slices take
// turns at the front.
template <class T>
struct Carousel {
  static constexpr int COUNT = MAX_DIM / SLICE;
  Fragment slices[COUNT];

  DEVICE Carousel() {
#pragma unroll
    for (int i = 0; i < COUNT; i++) slices[i] = warp_fragment<T>();
  }

  DEVICE void turn() {
    Fragment front = slices[0];
#pragma unroll
    for (int i = 1; i < COUNT; i++) slices[i - 1] = slices[i];
    slices[COUNT - 1] = front;
  }
};

// Finds dQ, dK, dg and dbeta. The grid is chunks by key heads; a block takes that key's value heads
// in turn.
ACT_KERNEL(delta_gradients, delta_gradients_bf16, delta_gradients_f32, TWO_BLOCKS,
           (T* d_qkv, float* d_gates, const float* pool, const float* d_pool, const T* d_out, Layer<T> layer,
            const Piece* chunks, const Segment* segments),
           (d_qkv, d_gates, pool, d_pool, d_out, layer, chunks, segments)) {
  auto& tiles = shared_memory<GradientTiles<T>, GRADIENT_SHARED>();
  Piece piece = chunks[blockIdx.x];
  Chunk<T> chunk{layer.s, piece.start, piece.len, (int)blockIdx.y * layer.s.group()};
  int next = piece.start + piece.len;
  Carousel<T> dq, dk;

#pragma unroll 1
  for (int member = 0; member < layer.s.group(); member++) {
    chunk.head = blockIdx.y * layer.s.group() + member;
    tiles.d_out.fetch(chunk.values(d_out));
    tiles.x.fetch(chunk.values(layer.x));
    tiles.e.fetch(chunk.values(layer.e));
    tiles.gates.fetch(layer, chunk);
    gather_steps(tiles, chunk.steps(layer.steps));
    await_tiles();
    write_gates(d_gates, tiles, chunk);
    find_squares(tiles, chunk);

#pragma unroll 1
    for (int slice = 0; slice < MAX_DIM; slice += SLICE) {
      if (slice < layer.s.key_dim) {
        Segment segment = segments[piece.segment];  // read again each time, for registers are short
        tiles.q.fetch(chunk.q(layer.qkv).from(0, slice));
        tiles.k.fetch(chunk.k(layer.qkv).from(0, slice));
        tiles.state.fetch(chunk.entering(pool, layer.states, segment).from(slice, 0));
        if (next == segment.start + segment.len) {
          tiles.d_state.fetch(chunk.slot(d_pool, segment.to).from(slice, 0));
        } else {
          tiles.d_state.fetch(chunk.boundary(layer.d_states, next).from(slice, 0));
        }
        await_tiles();
        add_slice(dq.slices[0], dk.slices[0], tiles, chunk);
        __syncthreads();
      }
      dq.turn();
      dk.turn();
    }
  }

#pragma unroll 1
  for (int slice = 0; slice < layer.s.key_dim; slice += SLICE) {
    dq.slices[0].write(chunk.q(d_qkv).from(0, slice));
    dk.slices[0].write(chunk.k(d_qkv).from(0, slice));
    dq.turn();
    dk.turn();
  }
}
