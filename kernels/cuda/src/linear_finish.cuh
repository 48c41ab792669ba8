// The second half of a split Linear in a Decode pass. The first has left the splits of X W' and X A'.
// This adds them up, and applies the adapter's B. A row's sums have one order, however many rows and
// columns a thread takes. Latency is most of the time, so a thread starts many loads before it uses one.
#pragma once
#include "matmul_product.cuh"

// B's rows are cut into pieces of this many elements, so that a warp reads neighbouring pieces.
constexpr int PIECE = 8;

template <class T>
struct Unfinished {
  T *y, *low;                     // [m, n] and [m, width]; a kernel that uses y itself does not store it
  const float *y_splits, *low_splits;
  const T* b;                     // [pieces of the rank, n, PIECE], padded with zeros
  int splits, m, n, rank, width;  // without an adapter, rank and width are 0
  Parts parts;
  float scale;
};

// Adds up the splits, each [m, width], for the columns column, column + step, ... of the rows from
// `first` on. What lies outside gives 0.
template <int Columns, int Rows>
DEVICE void add_splits(float (&sum)[Columns][Rows], const float* splits, int count, int m, int width, int first, int column,
                       int step) {
  constexpr int EACH = Columns * Rows, AT_ONCE = EACH < 8 ? 10 : 16 / EACH;
#pragma unroll
  for (int i = 0; i < EACH; i++) sum[i / Rows][i % Rows] = 0.0f;
  const float* from = splits + (i64)first * width + column;
#pragma unroll 1
  for (int split = 0; split < count; split += AT_ONCE) {
    float terms[AT_ONCE * EACH];
#pragma unroll
    for (int i = 0; i < AT_ONCE * EACH; i++) {
      int s = split + i / EACH, c = i % EACH / Rows * step, r = i % Rows;
      terms[i] = s < count && first + r < m && column + c < width ? from[((i64)s * m + r) * width + c] : 0.0f;
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE * EACH; i++) sum[i % EACH / Rows][i % Rows] += terms[i];
  }
}

// Block x finishes that many rows. It needs Rows * padded_width floats of shared memory.
template <int Rows, class T>
struct Finisher {
  const Unfinished<T>& op;
  int first, padded_rank, padded_width;
  float* low;  // [Rows][parts][padded_rank]

  // The whole block calls this. Each block sums its rows of Low for itself, and the first along y stores them.
  DEVICE explicit Finisher(const Unfinished<T>& op) : op(op), first(blockIdx.x * Rows), low(dynamic_shared<float>()) {
    padded_rank = ceil_div(op.rank, PIECE) * PIECE;
    padded_width = op.rank ? op.width / op.rank * padded_rank : 0;
    for (int i = threadIdx.x; i < padded_width; i += blockDim.x) {
      bool padding = i % padded_rank >= op.rank;
      int column = i / padded_rank * op.rank + i % padded_rank;
      float sum[1][Rows];
      add_splits(sum, op.low_splits, padding ? 0 : op.splits, op.m, op.width, first, column, 0);
#pragma unroll
      for (int r = 0; r < Rows; r++) {
        low[r * padded_width + i] = round_to<T>(sum[0][r]);
        if (blockIdx.y == 0 && !padding && first + r < op.m) op.low[(i64)(first + r) * op.width + column] = from_float<T>(sum[0][r]);
      }
    }
    __syncthreads();
  }

  // Gives the columns column, column + step, ... of y, rounded as if they had been stored.
  template <int Columns>
  DEVICE void finish(float (&y)[Columns][Rows], int column, int step) const {
    add_splits(y, op.y_splits, op.splits, op.m, op.n, first, column, step);
    float adapted[Columns][Rows] = {};
    adapt(adapted, column, step);
#pragma unroll
    for (int i = 0; i < Columns * Rows; i++) {
      int c = i / Rows, r = i % Rows;
      y[c][r] = round_to<T>(fmaf(op.scale, adapted[c][r], y[c][r]));
    }
  }

 private:
  template <int Columns>
  DEVICE void adapt(float (&sum)[Columns][Rows], int column, int step) const {
    constexpr int AT_ONCE = (Columns > 2 ? 4 : 8) / sizeof(T);
    const Pack<T, PIECE>* b = reinterpret_cast<const Pack<T, PIECE>*>(op.b);
    int pieces = padded_rank / PIECE;
#pragma unroll 1
    for (int piece = 0; piece < pieces; piece += AT_ONCE) {
      Pack<T, PIECE> factors[AT_ONCE * Columns];
#pragma unroll
      for (int i = 0; i < AT_ONCE * Columns; i++) {
        factors[i] = b[(i64)min(piece + i / Columns, pieces - 1) * op.n + min(column + i % Columns * step, op.n - 1)];
      }
#pragma unroll
      for (int r = 0; r < Rows; r++) {
        if (first + r >= op.m) break;
#pragma unroll
        for (int i = 0; i < AT_ONCE * Columns; i++) {
          int j = piece + i / Columns, c = i % Columns, part = op.parts.of(min(column + c * step, op.n - 1));
          float x[PIECE], total = sum[c][r];
          load(x, low + r * padded_width + part * padded_rank + min(j, pieces - 1) * PIECE);
#pragma unroll
          for (int e = 0; e < PIECE; e++) total = fmaf(x[e], to_float(factors[i].at[e]), total);
          if (j < pieces) sum[c][r] = total;
        }
      }
    }
  }
};
