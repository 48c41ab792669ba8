// Draws a token from each row of logits; see ops.Sample. Both filters keep the logits at or above
// some threshold, so the kernel searches for that instead of sorting.
//
// The whole GPU first sums the logits up in chunks. One block for each row then works from those
// sums, and reads only the chunks whose largest logit the filters may keep.
#include "prelude.cuh"

// Maps logits to integers in the same order. Adding zero makes the two zeros one.
DEVICE u32 key_of(float logit) {
  u32 bits = __float_as_uint(__fadd_rn(logit, 0.0f));
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

constexpr int CHUNK = 256, PER_LANE = CHUNK / WARP;

struct Draw {
  float temperature, top_k, top_p, uniform;

  // Greedy sampling is the first of the largest logits.
  DEVICE bool greedy() const { return temperature == 0.0f; }
  DEVICE float scaled(float logit, float top) const { return (logit - top) / (greedy() ? 1.0f : temperature); }
  DEVICE float mass(float logit, float top) const { return expf(scaled(logit, top)); }
};

// Reads a lane's share of a chunk. What lies past the end is -INF, which has no mass and the least key.
DEVICE void read_chunk(float (&out)[PER_LANE], const float* values, int count, int chunk) {
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) {
    int v = chunk * CHUNK + i * WARP + lane_id();
    out[i] = v < count ? values[v] : -INF;
  }
}

// A warp gives a chunk's largest logit, and its mass counted from that: NaN if a logit is not finite.
// Block y is the row.
KERNEL(sample_chunks, 256)(float* tops, float* masses, const float* logits, const Draw* draws, int vocab) {
  int chunks = ceil_div(vocab, CHUNK), chunk = blockIdx.x * (blockDim.x / WARP) + warp_id();
  if (chunk >= chunks) return;
  const Draw draw = draws[blockIdx.y];
  float z[PER_LANE], top = -INF, mass = 0.0f;
  read_chunk(z, logits + (i64)blockIdx.y * vocab, vocab, chunk);
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) top = fmaxf(top, z[i]);
  top = warp_max(top);
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) {
    if (chunk * CHUNK + i * WARP + lane_id() < vocab) mass += isfinite(z[i]) ? draw.mass(z[i], top) : QUIET_NAN;
  }
  mass = warp_sum(mass);
  if (lane_id() == 0) {
    tops[(i64)blockIdx.y * chunks + chunk] = top;
    masses[(i64)blockIdx.y * chunks + chunk] = mass;
  }
}

struct Row {
  const float *logits, *tops;  // without tops, no chunk is skipped
  int count;
  float top;
  Draw draw;

  DEVICE int chunks() const { return ceil_div(count, CHUNK); }
  DEVICE float mass(float logit) const { return draw.mass(logit, top); }
  DEVICE float kept_mass(float logit, u32 least) const { return key_of(logit) >= least ? mass(logit) : 0.0f; }

  // A warp calls visit(chunk, logits) for each of its chunks that has a key of `least` or more.
  template <class Visit>
  DEVICE void for_chunks(u32 least, Visit visit) const {
    for (int chunk = warp_id(); chunk < chunks(); chunk += blockDim.x / WARP) {
      if (tops && key_of(tops[chunk]) < least) continue;
      float z[PER_LANE];
      read_chunk(z, logits, count, chunk);
      visit(chunk, z);
    }
  }

  // Sets each chunk's mass to that of its keys from `least` on, and returns the sum.
  DEVICE float keep(float* masses, u32 least) const {
    for (int chunk = threadIdx.x; chunk < chunks(); chunk += blockDim.x) masses[chunk] = 0.0f;
    __syncthreads();
    float total = 0.0f;
    for_chunks(least, [&](int chunk, const float (&z)[PER_LANE]) {
      float sum = 0.0f;
#pragma unroll
      for (int i = 0; i < PER_LANE; i++) sum += kept_mass(z[i], least);
      total += sum;
      sum = warp_sum(sum);
      if (lane_id() == 0) masses[chunk] = sum;
    });
    return block_sum(total);
  }
};

constexpr int DIGITS = 16;

// Returns the last digit whose sum over the block reaches the goal, or else 0.
DEVICE u32 last_to_reach(const float (&sums)[DIGITS], float goal) {
  __shared__ float of_warp[WARP][DIGITS];
  float mine = 0.0f;
  if (ballot(sums[1] > 0.0f)) {  // the sums fall with the digit, and most warps have none
#pragma unroll
    for (int d = 1; d < DIGITS; d++) {
      float sum = warp_sum(sums[d]);
      if (lane_id() == d) mine = sum;
    }
  }
  if (lane_id() < DIGITS) of_warp[warp_id()][lane_id()] = mine;
  __syncthreads();
  float total = 0.0f;
  for (int w = 0; w < (int)blockDim.x / WARP; w++) total += of_warp[w][lane_id() % DIGITS];
  __syncthreads();
  return 31 - __clz(ballot(lane_id() < DIGITS && total >= goal) | 1);
}

// Returns the largest key, no less than `least`, such that the tokens at or above it reach `goal`
// in mass or else in number. Each pass over the row settles one hexadecimal digit of the key.
DEVICE u32 search(const Row& row, u32 least, float goal, bool by_mass) {
  u32 found = 0;
#pragma unroll 1
  for (int shift = 28; shift >= 0; shift -= 4) {
    float reached[DIGITS] = {};
    row.for_chunks(max(found, least), [&](int, const float (&z)[PER_LANE]) {
#pragma unroll
      for (int i = 0; i < PER_LANE; i++) {
        u32 key = key_of(z[i]);
        if (key < max(found, least)) continue;
        float weight = by_mass ? row.mass(z[i]) : 1.0f;
        u32 digit = (key - found) >> shift;
#pragma unroll
        for (u32 d = 1; d < DIGITS; d++) reached[d] += digit >= d ? weight : 0.0f;
      }
    });
    found |= last_to_reach(reached, goal) << shift;
  }
  return min(max(found, least), key_of(row.top));
}

// As search. The chunks' largest logits are searched first: where they alone reach the goal, the
// answer is no less, which rules out most chunks.
DEVICE u32 threshold(const Row& row, u32 least, float goal, bool by_mass) {
  const Row of_tops{row.tops, nullptr, row.chunks(), row.top, row.draw};
  return search(row, search(of_tops, least, goal, by_mass), goal, by_mass);
}

// Returns the first index from `first` to `end` at which the running sum of mass(index) exceeds the
// goal, or else the last with any mass, and takes the mass before it from the goal. Each round cuts
// the range into pieces, and goes on in the piece where that happens.
template <class Mass>
DEVICE int pick(int first, int end, float& goal, Mass mass) {
  constexpr int PIECES = 32;
  __shared__ float of_piece[PIECES];
  while (end - first > 1) {
    int size = ceil_div(end - first, PIECES), pieces = ceil_div(end - first, size);
    for (int p = warp_id(); p < pieces; p += blockDim.x / WARP) {
      int start = first + p * size;
      float sum = 0.0f;
      for (int i = start + lane_id(); i < min(start + size, end); i += WARP) sum += mass(i);
      sum = warp_sum(sum);
      if (lane_id() == 0) of_piece[p] = sum;
    }
    __syncthreads();
    int chosen = 0;
    float before = 0.0f, running = 0.0f;
    for (int p = 0; p < pieces && running <= goal; p++) {
      if (of_piece[p] > 0.0f) {
        chosen = p;
        before = running;
      }
      running += of_piece[p];
    }
    __syncthreads();
    goal -= before;
    first += chosen * size;
    end = min(first + size, end);
  }
  return first;
}

KERNEL(sample, 1024)(int* tokens, float* log_probs, const float* tops, float* masses, const float* logits, const Draw* draws,
                     int vocab) {
  int chunks = ceil_div(vocab, CHUNK);
  const Draw draw = draws[blockIdx.x];
  Row row{logits + (i64)blockIdx.x * vocab, tops + (i64)blockIdx.x * chunks, vocab, -INF, draw};
  masses += (i64)blockIdx.x * chunks;

  for (int c = threadIdx.x; c < chunks; c += blockDim.x) row.top = fmaxf(row.top, row.tops[c]);
  row.top = block_max(row.top);
  float total = 0.0f;
  for (int c = threadIdx.x; c < chunks; c += blockDim.x) total += masses[c] *= row.mass(row.tops[c]);
  total = block_sum(total);

  int token = 0;
  float log_prob = QUIET_NAN;
  if (!isnan(total)) {
    u32 least = draw.greedy() ? key_of(row.top) : 0;
    if (!draw.greedy() && draw.top_k >= 1.0f && draw.top_k < vocab) least = threshold(row, 0, floorf(draw.top_k), false);
    float kept = least ? row.keep(masses, least) : total;
    if (!draw.greedy() && draw.top_p < 1.0f) {
      least = threshold(row, least, draw.top_p * kept, true);
      kept = row.keep(masses, least);
    }
    float goal = draw.greedy() ? 0.0f : draw.uniform * kept;
    int first = CHUNK * pick(0, chunks, goal, [&](int c) { return masses[c]; });
    token = pick(first, min(first + CHUNK, vocab), goal, [&](int v) { return row.kept_mass(row.logits[v], least); });
    log_prob = draw.scaled(row.logits[token], row.top) - logf(total);
  }
  if (threadIdx.x == 0) {
    tokens[blockIdx.x] = token;
    log_probs[blockIdx.x] = log_prob;
  }
}
