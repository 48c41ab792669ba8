// The operations of a whole warp. ptx.cuh gives the layouts of the fragments.
#include "core.h"

namespace emulator {

void warp_shuffle(Thread* const* lanes) {
  unsigned values[32];
  for (int l = 0; l < 32; l++) values[l] = lanes[l]->value;
  for (int l = 0; l < 32; l++) lanes[l]->value = values[lanes[l]->source];
}

void warp_ballot(Thread* const* lanes) {
  unsigned votes = 0;
  for (int l = 0; l < 32; l++) votes |= lanes[l]->value << l;
  for (int l = 0; l < 32; l++) lanes[l]->value = votes;
}

typedef float Float8 __attribute__((vector_size(32)));
typedef unsigned Unsigned8 __attribute__((vector_size(32)));
typedef unsigned Unsigned4 __attribute__((vector_size(16)));
typedef float Float4 __attribute__((vector_size(16), aligned(4)));

void warp_mma(Thread* const* lanes) {
  // A pair is two neighbours along k: pair t + 4j holds k = 2t + 8j and the next.
  Unsigned8 b_pairs[8];  // by pair, then column
  Float4 a[8][4][2];     // by g, t and half, then register
  for (int l = 0; l < 32; l++) {
    int g = l / 4, t = l % 4;
    b_pairs[t][g] = lanes[l]->b[0];
    b_pairs[t + 4][g] = lanes[l]->b[1];
    Unsigned4 pairs;
    __builtin_memcpy(&pairs, lanes[l]->a, sizeof pairs);
    a[g][t][0] = Float4(pairs << 16);
    a[g][t][1] = Float4(pairs & 0xffff0000u);
  }
  Float8 b[8][2];  // by pair and half, then column
  for (int pair = 0; pair < 8; pair++) {
    b[pair][0] = Float8(b_pairs[pair] << 16);
    b[pair][1] = Float8(b_pairs[pair] & 0xffff0000u);
  }
  for (int g = 0; g < 8; g++) {
    Float8 sums[4] = {};  // by register of a
#pragma GCC unroll 32
    for (int i = 0; i < 32; i++) {
      int t = i / 8, half = i / 4 % 2, r = i % 4;
      sums[r] += a[g][t][half][r] * b[t + 4 * (r / 2)][half];
    }
    Float8 upper = sums[0] + sums[2], lower = sums[1] + sums[3];  // rows g and g + 8
#pragma GCC unroll 4
    for (int t = 0; t < 4; t++) {
      *static_cast<Float4*>(lanes[4 * g + t]->out) += Float4{upper[2 * t], upper[2 * t + 1], lower[2 * t], lower[2 * t + 1]};
    }
  }
}

void warp_ldmatrix(Thread* const* lanes) {
  for (int l = 0; l < 32; l++) {
    for (int r = 0; r < 4; r++) {
      static_cast<unsigned*>(lanes[l]->out)[r] = static_cast<const unsigned*>(lanes[8 * r + l / 4]->row)[l % 4];
    }
  }
}

void warp_ldmatrix_trans(Thread* const* lanes) {
  for (int r = 0; r < 4; r++) {
    for (int t = 0; t < 4; t++) {
      auto low = static_cast<const uint16_t*>(lanes[8 * r + 2 * t]->row);
      auto high = static_cast<const uint16_t*>(lanes[8 * r + 2 * t + 1]->row);
      for (int g = 0; g < 8; g++) static_cast<unsigned*>(lanes[4 * g + t]->out)[r] = low[g] | unsigned(high[g]) << 16;
    }
  }
}

}  // namespace emulator
