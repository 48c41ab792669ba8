// A matrix product, c[m, n] = scale * (low_a low_b) + a b + bias, and a block's share of it. The
// first term is an adapter's, and runs through the same pipeline as a few more steps along k.
//
// Block x is a tile of c. Block y is a split: it covers split_k of k, and writes its own copy of c
// for another kernel to add up. The adapter and the bias go to the first split.
#pragma once
#include "prelude.cuh"

// An operand is stored either with k along its rows, as [m][k] or [n][k], or across them.
template <class T>
struct Operand {
  const T* data;
  int stride;
};

template <class T>
struct Term {
  Operand<T> a, b;
  int k;
};

// Cuts the n columns of a result into up to four parts.
struct Parts {
  int ends[3];  // of all but the last; n for a part that is the last or is not there

  DEVICE int of(int column) const { return (column >= ends[0]) + (column >= ends[1]) + (column >= ends[2]); }
  DEVICE int start(int part, int n) const { return part < 2 ? (part ? ends[0] : 0) : part == 2 ? ends[1] : part == 3 ? ends[2] : n; }
};

template <class T>
struct Product {
  void* c;
  int c_is_f32, c_stride;
  const float* bias;
  int m, n, split_k;
  Term<T> base, low;
  Parts parts;  // part i takes the columns of low.a from i * low.k on
  float scale;
};

// What a step reads of an operand: `from` to `to` of m or n, counted from `first`, and `depth` of k
// from `first_k`. The rest of its panel is zero.
template <class T>
struct Window {
  Operand<T> x;
  int first, from, to, first_k, depth;

  DEVICE const T* at(int side, int k, bool k_across) const {
    i64 i = first + side, j = first_k + k;
    return x.data + (k_across ? j * x.stride + i : i * x.stride + j);
  }
  DEVICE bool holds(int side, int k) const { return side >= from && side < to && k < depth; }
};

// This block's share of a product: a tile of c, and the steps along k. The adapter's come first,
// once for each part that the tile touches. A Paired tile has Cols columns from each half of c.
template <int Rows, int Cols, int Depth, bool Paired = false>
struct Share {
  int row, col, first_k, end_k, low_steps, steps;

  template <class T>
  DEVICE Share(const Product<T>& p, unsigned tile) {
    // Blocks that run together cover a patch of c, so that both operands stay in the L2 cache.
    constexpr int BAND = 16;
    int apart = Paired ? p.n / 2 : 0;
    int across = ceil_div(p.n - apart, Cols), band = tile / (BAND * across), within = tile % (BAND * across);
    int height = min(BAND, ceil_div(p.m, Rows) - band * BAND);
    row = (band * BAND + within % height) * Rows;
    col = within / height * Cols;
    first_k = blockIdx.y * p.split_k;
    end_k = min(first_k + p.split_k, p.base.k);
    int parts = p.parts.of(min(col + apart + Cols, p.n) - 1) - p.parts.of(col) + 1;
    low_steps = blockIdx.y == 0 ? parts * ceil_div(p.low.k, Depth) : 0;
    steps = low_steps + ceil_div(end_k - first_k, Depth);
  }

  template <class T>
  DEVICE void windows(Window<T>& a, Window<T>& b, const Product<T>& p, int step, int apart = 0) const {
    int first = col + apart;
    if (step >= low_steps) {
      int k = first_k + (step - low_steps) * Depth;
      a = {p.base.a, row, 0, p.m - row, k, end_k - k};
      b = {p.base.b, first, 0, p.n - first, k, end_k - k};
      return;
    }
    int each = ceil_div(p.low.k, Depth), part = p.parts.of(col) + step / each, k = step % each * Depth;
    a = {p.low.a, row, 0, p.m - row, part * p.low.k + k, p.low.k - k};
    b = {p.low.b, first, p.parts.start(part, p.n) - first, p.parts.start(part + 1, p.n) - first, k, p.low.k - k};
  }
};
