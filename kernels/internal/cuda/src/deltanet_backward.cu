// DeltaNet's backward, in the terms of deltanet.cuh, after delta_solve and a replay by delta_scan.
// With G the gradient of the state that leaves a chunk, only this much is serial:
//
//   Y = P' dOut + until K G
//   X = Y - N' (beta Y)           the gradient of what each token writes
//   dV = beta X
//   earlier G = exp(c_last) G + Q' (since dOut) - K' (since dV)
//
// The rest is found for all chunks at once. With U = beta E:
//
//   dP = (dOut U') * L    dA = -(dV U') * L below the diagonal
//   Q1 = since dOut S'    K1 = until U G'    K2 = -since dV S'
//   dQ = Q1 + dP K
//   dK = K1 + K2 + dP' Q + (dA + dA') K
//   dbeta = rowsum(X * E)
//   dc = rowsum(Z) - colsum(Z) + rowsum(Q * Q1 + K * (K2 - K1)),  with Z = dP * (Q K') + dA * (K K')
//   dc_last += <K, K1> + exp(c_last) <S, G>
#include "deltanet.cuh"

// Carries G back through a segment. The grid is segments by value heads by slices. The gradient of
// the state that each segment read goes to its own slot of d_read, for add_to_parents.
ACT_KERNEL(delta_scan_backward, THREADS<T>,
           (T* d_qkv, float* d_read, const float* d_pool, const T* d_out, Layer<T> layer, const Segment* segments),
           (d_qkv, d_read, d_pool, d_out, layer, segments)) {
  auto& tiles = shared_memory<ScanTiles<T>, SCAN_SHARED>();
  const Gates<T>& gates = tiles.gates;
  Segment segment = segments[blockIdx.x];
  int slice = blockIdx.z * SLICE, end = segment.start + segment.len, key_dim = layer.s.key_dim;
  Chunk<T> chunk{layer.s, segment.start + (segment.len - 1) / CHUNK<T> * CHUNK<T>, 0, (int)blockIdx.y};
  StateSlice<T> gradient(chunk.slot(d_pool, segment.to).from(0, slice));

  for (; chunk.start >= segment.start; chunk.start -= CHUNK<T>) {
    chunk.len = min(CHUNK<T>, end - chunk.start);
    tiles.q.fetch(chunk.q(layer.qkv));
    tiles.k.fetch(chunk.k(layer.qkv));
    tiles.n.fetch(chunk.square(layer.n));
    tiles.p.fetch(chunk.square(layer.p));
    tiles.input.fetch(chunk.values(d_out).from(0, slice));
    tiles.gates.fetch(layer, chunk);
    if (int next = chunk.start + CHUNK<T>; next < end) gradient.write(chunk.boundary(layer.d_states, next).from(0, slice));
    gradient.each([&](Fragment& part) { tiles.state.put(part); });
    await_tiles();

    const Fragment zero = warp_fragment<T>();
    Fragment x = zero;
    multiply(x, tiles.k.plain(), tiles.state.plain(), 0, key_dim);
    x = x.scaled([&](int i) { return gates.until(i); });
    multiply(x, tiles.p.transposed(), tiles.input.plain(), x.row, chunk.len);
    tiles.for_n.put(x.scaled([&](int i) { return gates.beta[i]; }));
    tiles.for_output.put(tiles.input.get(x.row, x.col).scaled([&](int i) { return gates.since(i); }));
    __syncthreads();

    Fragment undone = zero;
    multiply(undone, tiles.n.transposed(), tiles.for_n, x.row, chunk.len);
    x.add(undone, -1.0f);
    x.write(chunk.values(layer.x).from(0, slice));
    Fragment dv = x.scaled([&](int i) { return gates.beta[i]; });
    dv.write(chunk.v(d_qkv).from(0, slice));
    tiles.for_k.put(dv.scaled([&](int i) { return -gates.since(i); }));
    __syncthreads();

    gradient.each([&](Fragment& part) {
      if (part.row >= key_dim) return;
      part = part.scaled([&](int) { return gates.whole(); });
      multiply(part, tiles.q.transposed(), tiles.for_output.plain(), 0, chunk.len);
      multiply(part, tiles.k.transposed(), tiles.for_k.plain(), 0, chunk.len);
    });
    __syncthreads();
  }
  if (segment.from != NO_SLOT) gradient.write(chunk.slot(d_read, blockIdx.x).from(0, slice));
}

template <class T>
struct GradientTiles {
  Tile<T, CHUNK<T>, MAX_DIM> d_out, x, e;
  Tile<T, CHUNK<T>, CHUNK<T>> dp, da;
  // One slice of the key dims:
  Tile<T, CHUNK<T>, SLICE> q, k;
  Tile<T, SLICE, MAX_DIM> state, d_state;
  Gates<T> gates;
  // Terms of dc, by the Fragment that they come from.
  float from_z[CHUNK<T> / SIDE][CHUNK<T>], from_slices[SLICE / SIDE][CHUNK<T>];
};

// A warp's Fragments of Q K' and K K', which all value heads of a key share.
template <class T>
struct Overlaps {
  Fragment qk[SQUARE_FRAGMENTS<T>], kk[SQUARE_FRAGMENTS<T>];

  // Borrows two of the tiles.
  DEVICE Overlaps(GradientTiles<T>& tiles, const T* qkv, const Chunk<T>& chunk) {
    auto &q = tiles.x, &k = tiles.e;
    q.fetch(chunk.q(qkv));
    k.fetch(chunk.k(qkv));
    await_tiles();
#pragma unroll
    for (int n = 0; n < SQUARE_FRAGMENTS<T>; n++) {
      qk[n] = kk[n] = warp_fragment<T, CHUNK<T>>(n);
      if (!chunk.is_causal(qk[n])) continue;
      multiply(qk[n], q.plain(), k.transposed(), 0, chunk.s.key_dim);
      multiply(kk[n], k.plain(), k.transposed(), 0, chunk.s.key_dim);
    }
    __syncthreads();
  }
};

// Stores the row sums of a Fragment of Z, less its column sums. No other Fragment on or below the
// diagonal has the same places.
template <int Rows, int Cols>
DEVICE void put_margins(float (&margins)[Rows][Cols], const Fragment& z) {
#pragma unroll
  for (int half = 0; half < 2; half++) {
    float sum = warp_sum<4>(z[2 * half] + z[2 * half + 1] + z[2 * half + 4] + z[2 * half + 5]);
    if (lane_id() % 4 == 0) margins[z.col / SIDE][z.lane_row(half)] = sum;
  }
  __syncwarp();
  z.each([&](int i, int, int col) {
    if (Fragment::half_of(i) == 1) return;
    float sum = z[i] + z[i + 2];
#pragma unroll
    for (int mask = 4; mask < WARP; mask *= 2) sum += shuffle_xor(sum, mask);
    float& margin = margins[z.row / SIDE][col];
    if (lane_id() < 4) margin = (z.row == z.col ? margin : 0.0f) - sum;
  });
}

// Finds dP, dA, Z and dbeta from the tiles that span the value dims. Z is summed before dP and dA
// are rounded, because its terms nearly cancel where keys repeat.
template <class T>
DEVICE void find_squares(float* d_gates, GradientTiles<T>& tiles, const Overlaps<T>& overlaps, const Chunk<T>& chunk) {
  const Gates<T>& gates = tiles.gates;
#pragma unroll
  for (int n = 0; n < SQUARE_FRAGMENTS<T>; n++) {
    Fragment dp = warp_fragment<T, CHUNK<T>>(n), da = dp, z = dp;
    if (chunk.is_causal(z)) {
      multiply(dp, tiles.d_out.plain(), tiles.e.transposed(), 0, chunk.s.value_dim);
      multiply(da, tiles.x.plain(), tiles.e.transposed(), 0, chunk.s.value_dim);
      z.each([&](int i, int row, int col) {
        float factor = gates.between(row, col) * gates.beta[col];
        dp[i] *= factor;
        da[i] *= col < row ? -gates.beta[row] * factor : 0.0f;
        z[i] = col < row ? dp[i] * overlaps.qk[n][i] + da[i] * overlaps.kk[n][i] : 0.0f;
      });
    }
    tiles.dp.put(dp);
    tiles.da.put(da);
    if (z.col <= z.row) put_margins(tiles.from_z, z);
  }

  int token = threadIdx.x / 4;
  float d_beta = 0.0f;
  for (int i = threadIdx.x % 4; i < chunk.s.value_dim; i += 4) d_beta += tiles.x(token, i) * tiles.e(token, i);
  d_beta = warp_sum<4>(d_beta);
  if (threadIdx.x % 4 == 0 && token < chunk.len) d_gates[chunk.beta_at(token)] = d_beta;
}

// A thread's terms of dc, other than those from Z.
struct DecayGradient {
  float of_row[2], of_last;
};

// Adds a value head's share to one slice of dQ and dK.
template <class T>
DEVICE void add_slice(Fragment& dq, Fragment& dk, DecayGradient& dc, const GradientTiles<T>& tiles, const Chunk<T>& chunk) {
  const Gates<T>& gates = tiles.gates;
  const Fragment zero = warp_fragment<T>();
  int value_dim = chunk.s.value_dim, seen = min(zero.row + SIDE, chunk.len);

  float overlap = 0.0f;
  for (int row = warp_id(); row < SLICE; row += THREADS<T> / WARP) {
    for (int col = lane_id(); col < value_dim; col += WARP) overlap += tiles.state(row, col) * tiles.d_state(row, col);
  }
  dc.of_last += gates.whole() * overlap;
  if (zero.row >= chunk.len) return;

  Fragment q1 = zero, k1 = zero, k2 = zero;
  multiply(q1, tiles.d_out.plain(), tiles.state.transposed(), 0, value_dim);
  multiply(k1, tiles.e.plain(), tiles.d_state.transposed(), 0, value_dim);
  multiply(k2, tiles.x.plain(), tiles.state.transposed(), 0, value_dim);
  q1 = q1.scaled([&](int i) { return gates.since(i); });
  k1 = k1.scaled([&](int i) { return gates.until(i) * gates.beta[i]; });
  k2 = k2.scaled([&](int i) { return -gates.since(i) * gates.beta[i]; });
  zero.each([&](int i, int row, int col) {
    dc.of_row[Fragment::half_of(i)] += tiles.q(row, col) * q1[i] + tiles.k(row, col) * (k2[i] - k1[i]);
    dc.of_last += tiles.k(row, col) * k1[i];
    dq[i] += q1[i];
    dk[i] += k1[i] + k2[i];
  });

  multiply(dq, tiles.dp.plain(), tiles.k.plain(), 0, seen);
  multiply(dk, tiles.da.plain(), tiles.k.plain(), 0, seen);
  multiply(dk, tiles.dp.transposed(), tiles.q.plain(), zero.row, chunk.len);
  multiply(dk, tiles.da.transposed(), tiles.k.plain(), zero.row, chunk.len);
}

// A token's g is part of every c from its own on.
template <class T>
DEVICE void write_dg(float* d_gates, DecayGradient dc, GradientTiles<T>& tiles, const Chunk<T>& chunk) {
  const Fragment own = warp_fragment<T>();
#pragma unroll
  for (int half = 0; half < 2; half++) {
    float sum = warp_sum<4>(dc.of_row[half]);
    if (lane_id() % 4 == 0) tiles.from_slices[own.col / SIDE][own.lane_row(half)] = sum;
  }
  float dg = block_sum(dc.of_last);  // also the barrier for from_slices
  int token = threadIdx.x;
  float* totals = tiles.from_slices[0];
  if (token < chunk.len) {
    totals[token] += tiles.from_slices[1][token];
    for (const auto& margins : tiles.from_z) totals[token] += margins[token];
  }
  __syncthreads();
  if (token < chunk.len) {
    for (int i = chunk.len - 1; i >= token; i--) dg += totals[i];
    d_gates[chunk.g_at(token)] = dg;
  }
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
ACT_KERNEL(delta_gradients, THREADS<T>,
           (T* d_qkv, float* d_gates, const float* pool, const float* d_pool, const T* d_out, Layer<T> layer,
            const Piece* chunks, const Segment* segments),
           (d_qkv, d_gates, pool, d_pool, d_out, layer, chunks, segments)) {
  auto& tiles = shared_memory<GradientTiles<T>, GRADIENT_SHARED>();
  Piece piece = chunks[blockIdx.x];
  Segment segment = segments[piece.segment];
  Chunk<T> chunk{layer.s, piece.start, piece.len, (int)blockIdx.y * layer.s.group()};
  int next = piece.start + piece.len;
  Overlaps<T> overlaps(tiles, layer.qkv, chunk);
  Carousel<T> dq, dk;

  for (int member = 0; member < layer.s.group(); member++) {
    chunk.head = blockIdx.y * layer.s.group() + member;
    tiles.d_out.fetch(chunk.values(d_out));
    tiles.x.fetch(chunk.values(layer.x));
    tiles.e.fetch(chunk.values(layer.e));
    tiles.gates.fetch(layer, chunk);
    await_tiles();
    find_squares(d_gates, tiles, overlaps, chunk);

    DecayGradient dc = {};
#pragma unroll 1
    for (int slice = 0; slice < MAX_DIM; slice += SLICE) {
      if (slice < layer.s.key_dim) {
        tiles.q.fetch(chunk.q(layer.qkv).from(0, slice));
        tiles.k.fetch(chunk.k(layer.qkv).from(0, slice));
        if (piece.start == segment.start) {
          tiles.state.fetch(chunk.slot(pool, segment.from).from(slice, 0));
        } else {
          tiles.state.fetch(chunk.boundary(layer.states, piece.start).from(slice, 0));
        }
        if (next == segment.start + segment.len) {
          tiles.d_state.fetch(chunk.slot(d_pool, segment.to).from(slice, 0));
        } else {
          tiles.d_state.fetch(chunk.boundary(layer.d_states, next).from(slice, 0));
        }
        await_tiles();
        add_slice(dq.slices[0], dk.slices[0], dc, tiles, chunk);
        __syncthreads();
      }
      dq.turn();
      dk.turn();
    }
    write_dg(d_gates, dc, tiles, chunk);
  }

#pragma unroll 1
  for (int slice = 0; slice < layer.s.key_dim; slice += SLICE) {
    dq.slices[0].write(chunk.q(d_qkv).from(0, slice));
    dk.slices[0].write(chunk.k(d_qkv).from(0, slice));
    dq.turn();
    dk.turn();
  }
}
