// What the kernels of a Gated DeltaNet layer share.
#pragma once
#include "prelude.cuh"

constexpr int MAX_DIM = 128;

// See ops.DeltaShape. The functions that end in _at give a column of [q | k | v | z | a | b].
struct DeltaShape {
  int key_heads, value_heads, key_dim, value_dim;

  DEVICE int group() const { return value_heads / key_heads; }
  DEVICE int key_width() const { return key_heads * key_dim; }
  DEVICE int value_width() const { return value_heads * value_dim; }
  DEVICE int channels() const { return 2 * key_width() + value_width(); }
  DEVICE int proj_width() const { return channels() + value_width() + 2 * value_heads; }

  DEVICE int q_at(int value_head) const { return value_head / group() * key_dim; }
  DEVICE int k_at(int value_head) const { return key_width() + q_at(value_head); }
  DEVICE int v_at(int value_head) const { return 2 * key_width() + value_head * value_dim; }
  DEVICE int z_at(int value_head) const { return channels() + value_head * value_dim; }
  DEVICE int a_at(int value_head) const { return channels() + value_width() + value_head; }

  // Where a head's [key_dim, value_dim] matrix starts in a pool of states.
  DEVICE i64 state_at(int slot, int value_head) const {
    return ((i64)slot * value_heads + value_head) * key_dim * value_dim;
  }
};

// Consecutive rows of one segment.
struct Piece {
  int start, len, segment;
};

// A warp holds a head, and each lane this many consecutive elements of it.
constexpr int PER_LANE = MAX_DIM / WARP;
using Held = float[PER_LANE];

// Moves a lane's elements of a head. Those past the head's end read as zero.
struct Lane {
  int first, count;
  bool wide;  // every head of the layer is aligned for one access a lane

  DEVICE Lane(DeltaShape s, int dim, int first = lane_id() * PER_LANE)
      : first(first),
        count(dim - first),
        wide((s.key_dim | s.value_dim | s.proj_width()) % PER_LANE == 0 && count > 0) {}

  template <class T>
  DEVICE void read(Held& x, const T* head) const {
    if (wide) return load(x, head + first);
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) x[i] = i < count ? to_float(head[first + i]) : 0.0f;
  }

  template <class T>
  DEVICE void write(T* head, const Held& x) const {
    if (wide) return store_whole(head + first, x);
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
      if (i < count) head[first + i] = from_float<T>(x[i]);
    }
  }
};

DEVICE float head_dot(const Held& x, const Held& y) {
  float sum = 0.0f;
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) sum += x[i] * y[i];
  return warp_sum(sum);
}
