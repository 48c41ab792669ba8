// Draws a token from each row of logits, one block for each row; see ops.Sample. Both filters keep
// the logits at or above some threshold, so the kernel searches for that instead of sorting.
#include "prelude.cuh"

// Maps logits to integers in the same order. Adding zero makes the two zeros one.
DEVICE u32 key_of(float logit) {
  u32 bits = __float_as_uint(__fadd_rn(logit, 0.0f));
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

struct Row {
  const float* logits;
  int vocab;
  float top, temperature;

  DEVICE float mass(float logit) const { return expf((logit - top) / temperature); }

  // Sums the mass of the tokens first, first + step, ... before `end` whose key is at least `least`.
  DEVICE float kept_mass(u32 least, int first, int end, int step) const {
    float sum = 0.0f;
#pragma unroll 4
    for (int v = first; v < end; v += step) {
      float logit = logits[v];
      if (key_of(logit) >= least) sum += mass(logit);
    }
    return sum;
  }

  DEVICE float kept_mass(u32 least) const { return block_sum(kept_mass(least, threadIdx.x, vocab, blockDim.x)); }
};

// Returns the largest key, no less than `least`, such that the tokens at or above it reach `goal`
// in mass or else in number. Each pass over the row settles one hexadecimal digit of the key.
DEVICE u32 threshold(const Row& row, u32 least, float goal, bool by_mass) {
  constexpr int DIGITS = 16;
  u32 found = 0;
  for (int shift = 28; shift >= 0; shift -= 4) {
    float reached[DIGITS] = {};
#pragma unroll 4
    for (int v = threadIdx.x; v < row.vocab; v += blockDim.x) {
      float logit = row.logits[v];
      u32 key = key_of(logit);
      if (key < max(found, least)) continue;
      float weight = by_mass ? row.mass(logit) : 1.0f;
      u32 digit = (key - found) >> shift;
#pragma unroll
      for (u32 d = 1; d < DIGITS; d++) reached[d] += digit >= d ? weight : 0.0f;
    }
    u32 digit = 0;
#pragma unroll
    for (u32 d = 1; d < DIGITS; d++) {
      if (block_sum(reached[d]) >= goal) digit = d;
    }
    found |= digit << shift;
  }
  return min(max(found, least), key_of(row.top));
}

// Returns the first kept token at which the running mass exceeds `uniform` of the kept mass. Each
// round cuts the range of ids into pieces, and goes on in the piece where that happens.
DEVICE int draw(const Row& row, u32 least, float uniform) {
  constexpr int PIECES = 32;
  __shared__ float of_piece[PIECES];
  int first = 0, end = row.vocab;
  float goal = 0.0f;
  for (bool whole = true; end - first > 1; whole = false) {
    int size = ceil_div(end - first, PIECES), pieces = ceil_div(end - first, size);
    for (int p = warp_id(); p < pieces; p += blockDim.x / WARP) {
      int start = first + p * size;
      float mass = warp_sum(row.kept_mass(least, start + lane_id(), min(start + size, end), WARP));
      if (lane_id() == 0) of_piece[p] = mass;
    }
    __syncthreads();
    if (whole) {
      for (int p = 0; p < pieces; p++) goal += of_piece[p];
      goal *= uniform;
    }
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

KERNEL(sample, 1024)(int* tokens, float* log_probs, const float* logits, const float* draws, int vocab) {
  const float* settings = draws + 4 * (i64)blockIdx.x;
  float temperature = settings[0], top_k = settings[1], top_p = settings[2], uniform = settings[3];
  bool greedy = temperature == 0.0f;
  Row row{logits + (i64)blockIdx.x * vocab, vocab, -INF, greedy ? 1.0f : temperature};

  bool broken = false;
#pragma unroll 8
  for (int v = threadIdx.x; v < vocab; v += blockDim.x) {
    float logit = row.logits[v];
    row.top = fmaxf(row.top, logit);
    broken |= !isfinite(logit);
  }
  row.top = block_max(row.top);

  int token = 0;
  float log_prob = QUIET_NAN;
  if (!__syncthreads_or(broken)) {
    float total = row.kept_mass(0);
    u32 least = greedy ? key_of(row.top) : 0;
    if (!greedy && top_k >= 1.0f && top_k < vocab) least = threshold(row, 0, floorf(top_k), false);
    if (!greedy && top_p < 1.0f) least = threshold(row, least, top_p * (least ? row.kept_mass(least) : total), true);
    token = draw(row, least, greedy ? 0.0f : uniform);
    log_prob = (row.logits[token] - row.top) / row.temperature - logf(total);
  }
  if (threadIdx.x == 0) {
    tokens[blockIdx.x] = token;
    log_probs[blockIdx.x] = log_prob;
  }
}
