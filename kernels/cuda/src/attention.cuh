// What the attention kernels share: their tables, and how they see the queries.
#pragma once

#include "prelude.cuh"

// Consecutive tokens of one segment.
struct Tokens {
  int row, len, position;
};

// Up to QUERY_TILE tokens, with the spans that the last of them sees.
constexpr int QUERY_TILE = 64;
struct QueryTile {
  Tokens tokens;
  int first_span, span_count;
};

// A span, with the tokens that see it: readers[first_reader] to readers[first_reader + reader_count - 1].
struct KeyTile {
  Span span;
  int first_reader, reader_count;
};

struct Shape {
  int heads, kv_heads, dim;

  DEVICE int group() const { return heads / kv_heads; }
  DEVICE int kv_width() const { return kv_heads * dim; }
  DEVICE float scale() const { return 1.0f / sqrtf(dim); }
  // Returns the offset of one head in a row of a pool.
  DEVICE i64 in_pool(int row, int kv_head) const { return (i64)row * kv_width() + kv_head * dim; }
};

// The operands of the forward pass, which the backward pass reads.
template <class T>
struct Attention {
  T* out;
  float* log_sums;
  const T *q, *keys, *values;
  Shape shape;
};

template <class T>
struct Gradients {
  T* q;
  float *keys, *values;
  const T* out;
  float* deltas;  // dOut . Out for each query: the kernel for dQ leaves them for that for dK and dV
};

// The queries that some tokens put to one key-value head, as a list: the first token's query heads,
// then the second's. They share their keys, so a kernel treats them as the rows of one matrix.
struct Queries {
  Shape shape;
  Tokens tokens;
  int kv_head;
  int skipped;  // from the start of the list

  DEVICE int count() const { return tokens.len * shape.group() - skipped; }
  DEVICE int token(int i) const { return (skipped + i) / shape.group(); }
  DEVICE int position(int i) const { return tokens.position + token(i); }
  // Returns the place of query i in an [n, heads] array.
  DEVICE i64 index(int i) const {
    return (i64)(tokens.row + token(i)) * shape.heads + kv_head * shape.group() + (skipped + i) % shape.group();
  }
  // Returns the offset of query i in an [n, heads, dim] array.
  DEVICE i64 operator()(int i) const { return index(i) * shape.dim; }
};

// Returns how many of a span's keys a query at `position` sees; it may be negative.
DEVICE int visible(Span span, int position) { return min(span.len, position - span.position + 1); }
