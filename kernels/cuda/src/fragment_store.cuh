// Stores results of mma in whole sectors. Alone, the four lanes that share a row hold only half a sector of
// bfloat16 from each result.
#pragma once
#include "prelude.cuh"

// The first of the four columns, out of 16, that trade_pairs gives this lane.
DEVICE int traded_col() { return lane_id() % 2 * 8 + lane_id() % 4 / 2 * 4; }

// Takes a lane's pairs from one row of two results that lie side by side, and trades one with its
// neighbour for four consecutive elements. The whole warp calls this.
DEVICE uint2 trade_pairs(u32 left, u32 right) {
  bool odd = lane_id() % 2;
  u32 other = shuffle_xor(odd ? left : right, 1);
  return odd ? make_uint2(other, right) : make_uint2(left, other);
}
