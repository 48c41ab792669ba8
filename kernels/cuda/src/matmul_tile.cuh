// A bfloat16 matrix in shared memory, on its way from global memory to the tensor cores.
#pragma once

#include "prelude.cuh"

// Reports whether rows that start at p, `stride` elements apart, can be copied by cp_async.
DEVICE bool rows_aligned(const bf16* p, int stride) { return (u64)p % 16 == 0 && stride % 8 == 0; }

// Gives the offset of a row of a plain matrix from the first row of a tile, which is never far.
struct Strided {
  int stride;
  DEVICE int operator()(int row) const { return row * stride; }
};

// Within each 128 bytes of a row, the 16-byte pieces are permuted by the row's number. So the eight
// rows that ldmatrix reads at once fall in different banks, with no padding. Rows of 64 bytes go in pairs.
template <int Rows, int Cols>
struct Tile {
  static_assert(Rows % 16 == 0 && (Cols == 32 || Cols % 64 == 0), "a tile is whole fragments and whole swizzles");
  static constexpr int SIZE = Rows * Cols;

  bf16* data;

  DEVICE bf16* at(int row, int col) const { return data + row * Cols + (col ^ ((Cols == 32 ? row / 2 % 4 : row % 8) * 8)); }

  // Starts to fill the tile, by a group of Threads. Row r comes from source + offset(r). What lies
  // past `rows` or `cols` becomes zero and is not read. The caller commits, waits and syncs.
  template <int Threads, class Offset>
  DEVICE void fill(const bf16* source, Offset offset, int rows, int cols, bool aligned) const {
    constexpr int PIECES = Cols / 8, ROWS_AT_ONCE = Threads / PIECES;
    static_assert(Threads % PIECES == 0 && Rows % ROWS_AT_ONCE == 0, "threads share the tile evenly");
    int thread = threadIdx.x % Threads, first = thread / PIECES, col = thread % PIECES * 8;
    if (aligned && rows >= Rows && cols >= Cols) {
#pragma unroll
      for (int r = 0; r < Rows; r += ROWS_AT_ONCE) {
        cp_async(at(first + r % 8, col) + r / 8 * 8 * Cols, source + (offset(first + r) + col));
      }
    } else if (aligned) {
      int bytes = 2 * max(0, min(8, cols - col));
#pragma unroll 1
      for (int r = first; r < Rows; r += ROWS_AT_ONCE) {
        bool inside = r < rows && bytes > 0;
        cp_async(at(r, col), inside ? source + offset(r) + col : source, inside ? bytes : 0);
      }
    } else {
#pragma unroll 1
      for (int i = thread; i < SIZE; i += Threads) {
        int r = i / Cols, c = i % Cols;
        *at(r, c) = r < rows && c < cols ? source[offset(r) + c] : bf16{0};
      }
    }
  }

  // These load the 16x16 block at (row, col) as an operand of mma. The name says how the tile is
  // stored: a_mk is operand a from a tile that is [m][k].
  DEVICE void a_mk(u32 (&out)[4], int row, int col) const { ldmatrix(out, down_first(row, col)); }
  DEVICE void b_nk(u32 (&out)[4], int row, int col) const { ldmatrix(out, across_first(row, col)); }
  DEVICE void b_kn(u32 (&out)[4], int row, int col) const { ldmatrix_trans(out, down_first(row, col)); }

 private:
  // The two orders in which lanes point at the block's four 8x8 quarters.
  DEVICE const bf16* down_first(int row, int col) const {
    return in_block(row, col, lane_id() % 16, lane_id() / 16 * 8);
  }
  DEVICE const bf16* across_first(int row, int col) const {
    return in_block(row, col, lane_id() % 8 + lane_id() / 16 * 8, lane_id() / 8 % 2 * 8);
  }
  // Equals at(row + r, col + c), but only the place within a swizzle differs between lanes.
  DEVICE const bf16* in_block(int row, int col, int r, int c) const {
    return at(r, (col & 63) + c) + (row * Cols + (col & ~63));
  }
};

// Where this lane's elements lie in a 16x8 accumulator: register r holds the element at
// (fragment_row() + 8 * (r / 2), fragment_col() + r % 2).
DEVICE int fragment_row() { return lane_id() / 4; }
DEVICE int fragment_col() { return lane_id() % 4 * 2; }
