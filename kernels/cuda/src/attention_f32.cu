// Attention in float32, for exact checks; attention_backward.cu gives the gradients. A block is one
// warp and owns one row of the result. Lanes each weigh one of 32 other rows, then add those rows up.
#include "attention.cuh"

constexpr int MAX_DIM = 256;

DEVICE float dot(const float* x, const float* y, int dim) {
  float sum = 0.0f;
  for (int d = 0; d < dim; d++) sum += x[d] * y[d];
  return sum;
}

// One row of a result. A lane holds elements lane, lane + 32, and so on.
struct RowSum {
  int dim;
  float at[MAX_DIM / WARP];

  // Shrinks the sum, then adds the first `count` lanes' rows, each times its weight.
  DEVICE void add(float shrink, float weight, const float* row, int count) {
    __shared__ float weights[WARP];
    __shared__ const float* rows[WARP];
    weights[lane_id()] = weight;
    rows[lane_id()] = row;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < MAX_DIM / WARP; i++) {
      int d = i * WARP + lane_id();
      if (d >= dim) continue;
      float sum = 0.0f;
#pragma unroll 1
      for (int j = 0; j < min(count, WARP); j++) sum += weights[j] * rows[j][d];
      at[i] = at[i] * shrink + sum;
    }
    __syncthreads();
  }

  DEVICE void write(float* out, float factor, bool add_to_out) const {
#pragma unroll
    for (int i = 0; i < MAX_DIM / WARP; i++) {
      int d = i * WARP + lane_id();
      if (d < dim) out[d] = factor * at[i] + (add_to_out ? out[d] : 0.0f);
    }
  }
};

// Calls visit(offset, count) for each 32 keys that this block's query sees. The offset is that of
// this lane's key in a pool, and only the first `count` lanes have one.
template <class Visit>
DEVICE void for_keys(Shape shape, QueryTile tile, const Span* spans, Visit visit) {
  for (int s = tile.first_span; s < tile.first_span + tile.span_count; s++) {
    int seen = visible(spans[s], tile.tokens.position + blockIdx.z);
    for (int first = 0; first < seen; first += WARP) {
      visit(shape.in_pool(spans[s].row + first + lane_id(), blockIdx.y / shape.group()), seen - first);
    }
  }
}

DEVICE float score(const Attention<float>& op, i64 query, i64 key) {
  return __fmul_rn(dot(op.q + query * op.shape.dim, op.keys + key, op.shape.dim), op.shape.scale());
}

// Block x is a tile, y a head and z a token of the tile.
KERNEL(attention_f32, WARP)(Attention<float> op, const QueryTile* tiles, const Span* spans) {
  const QueryTile tile = tiles[blockIdx.x];
  if (blockIdx.z >= tile.tokens.len) return;
  i64 query = (i64)(tile.tokens.row + blockIdx.z) * op.shape.heads + blockIdx.y;
  float top = -INF, total = 0.0f;
  RowSum sum{op.shape.dim, {}};
  for_keys(op.shape, tile, spans, [&](i64 key, int count) {
    float mine = lane_id() < count ? score(op, query, key) : -INF;
    float new_top = fmaxf(top, warp_max(mine)), shrink = expf(top - new_top), p = expf(mine - new_top);
    top = new_top;
    total = total * shrink + p;
    sum.add(shrink, p, op.values + key, count);
  });
  total = warp_sum(total);
  sum.write(op.out + query * op.shape.dim, 1.0f / total, false);
  if (op.log_sums && lane_id() == 0) op.log_sums[query] = top + logf(total);
}

// Blocks are as in attention_f32.
KERNEL(attention_dq_f32, WARP)(Gradients<float> d, Attention<float> op, const QueryTile* tiles, const Span* spans) {
  const QueryTile tile = tiles[blockIdx.x];
  if (blockIdx.z >= tile.tokens.len) return;
  int dim = op.shape.dim;
  i64 query = (i64)(tile.tokens.row + blockIdx.z) * op.shape.heads + blockIdx.y;
  float delta = dot(d.out + query * dim, op.out + query * dim, dim);
  if (lane_id() == 0) d.deltas[query] = delta;
  RowSum sum{dim, {}};
  for_keys(op.shape, tile, spans, [&](i64 key, int count) {
    float ds = 0.0f;
    if (lane_id() < count) {
      float p = expf(score(op, query, key) - op.log_sums[query]);
      ds = p * (dot(d.out + query * dim, op.values + key, dim) - delta);
    }
    sum.add(1.0f, ds, op.keys + key, count);
  });
  sum.write(d.q + query * dim, op.shape.scale(), false);
}

// Block x is a span, y a key-value head and z a key of the span.
KERNEL(attention_dkv_f32, WARP)(Gradients<float> d, Attention<float> op, const KeyTile* tiles, const Tokens* readers) {
  const KeyTile tile = tiles[blockIdx.x];
  if (blockIdx.z >= tile.span.len) return;
  int dim = op.shape.dim;
  i64 key = op.shape.in_pool(tile.span.row + blockIdx.z, blockIdx.y);
  RowSum dk{dim, {}}, dv{dim, {}};
  for (int r = tile.first_reader; r < tile.first_reader + tile.reader_count; r++) {
    int too_early = max(0, tile.span.position + (int)blockIdx.z - readers[r].position);
    Queries queries{op.shape, readers[r], (int)blockIdx.y, too_early * op.shape.group()};
    for (; queries.count() > 0; queries.skipped += WARP) {
      i64 query = queries.index(lane_id());
      float p = 0.0f, ds = 0.0f;
      if (lane_id() < queries.count()) {
        p = expf(score(op, query, key) - op.log_sums[query]);
        ds = p * (dot(d.out + query * dim, op.values + key, dim) - d.deltas[query]);
      }
      dk.add(1.0f, ds, op.q + query * dim, queries.count());
      dv.add(1.0f, p, d.out + query * dim, queries.count());
    }
  }
  dk.write(d.keys + key, op.shape.scale(), true);
  dv.write(d.values + key, 1.0f, true);
}
