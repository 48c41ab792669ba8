// Small matrix products from shared memory, written once for both precisions: on the tensor cores
// for bf16, and with plain multiplies in the same layout for float.
#pragma once
#include "prelude.cuh"

// A rectangle of global memory. Beyond its edges it reads as zero and takes no writes.
template <class T>
struct Window {
  T* first;
  int pitch, rows, cols;

  DEVICE T* at(int row, int col) const { return first + (i64)row * pitch + col; }
  DEVICE Window from(int row, int col) const { return {at(row, col), pitch, rows - row, cols - col}; }
  DEVICE bool holds(int row, int col) const { return row < rows && col < cols; }
  // Whether each row is whole, aligned packs of n elements.
  DEVICE bool packs(int n) const { return ((u64)first / sizeof(T) | pitch | cols) % n == 0; }
};

// The side of a Fragment.
constexpr int SIDE = 16;

// A square of float sums, spread over a warp as two mma results side by side. A lane has elements
// of two rows.
struct Fragment {
  int row, col;  // of its corner, in the matrix that it is part of
  float sum[2][4];

  DEVICE Fragment(int row = 0, int col = 0) : row(row), col(col), sum() {}

  DEVICE int lane_row(int half) const { return row + lane_id() / 4 + 8 * half; }
  DEVICE int lane_col(int side) const { return col + lane_id() % 4 * 2 + 8 * side; }

  // Calls visit(i, row, col) for each of the lane's elements; i is for operator[].
  template <class Visit>
  DEVICE void each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < 8; i++) visit(i, lane_row(half_of(i)), lane_col(i / 4) + i % 2);
  }
  DEVICE static int half_of(int i) { return i / 2 % 2; }
  DEVICE float& operator[](int i) { return sum[i / 4][i % 4]; }
  DEVICE float operator[](int i) const { return sum[i / 4][i % 4]; }

  // Returns a copy with each element times factor(its row).
  template <class Factor>
  DEVICE Fragment scaled(Factor factor) const {
    Fragment out(row, col);
    float factors[2] = {factor(lane_row(0)), factor(lane_row(1))};
    each([&](int i, int, int) { out[i] = (*this)[i] * factors[half_of(i)]; });
    return out;
  }

  DEVICE void add(const Fragment& other, float sign = 1.0f) {
    each([&](int i, int, int) { (*this)[i] += sign * other[i]; });
  }

  // Returns what rounding to bf16 loses.
  DEVICE Fragment lost() const {
    Fragment out(row, col);
    each([&](int i, int, int) { out[i] = (*this)[i] - round_to<bf16>((*this)[i]); });
    return out;
  }

  template <class T>
  DEVICE void read(Window<T> w) {
    each([&](int i, int r, int c) { (*this)[i] = w.holds(r, c) ? to_float(*w.at(r, c)) : 0.0f; });
  }

  template <class T>
  DEVICE void write(Window<T> w) const {
    bool pairs = w.packs(2);
    each([&](int i, int r, int c) {
      if (!w.holds(r, c)) return;
      if (!pairs) {
        *w.at(r, c) = from_float<T>((*this)[i]);
      } else if (i % 2 == 0) {
        float pair[2] = {(*this)[i], (*this)[i + 1]};
        store(w.at(r, c), pair);
      }
    });
  }
};

// A Tile as a factor of a product.
template <class T, int Pitch, bool Transposed>
struct Factor {
  const T* first;
  DEVICE const T* at(int row, int col) const { return first + (Transposed ? col * Pitch + row : row * Pitch + col); }
};

// A matrix in shared memory, with its rows padded to lie in different banks.
template <class T, int Rows, int Cols>
struct alignas(16) Tile {
  static constexpr int PITCH = Cols + (is_bf16<T> ? 8 : 1);
  T at[Rows][PITCH];

  DEVICE Factor<T, PITCH, false> plain() const { return {&at[0][0]}; }
  DEVICE Factor<T, PITCH, true> transposed() const { return {&at[0][0]}; }
  DEVICE float operator()(int row, int col) const { return to_float(at[row][col]); }

  // The block starts to fill the whole tile; await_tiles finishes.
  template <class U>
  DEVICE void fetch(Window<U> w) {
    if constexpr (is_bf16<T>) {
      if (w.packs(8)) return fetch_packs(w);
    }
#pragma unroll 1
    for (int i = threadIdx.x; i < Rows * Cols; i += blockDim.x) {
      int row = i / Cols, col = i % Cols;
      at[row][col] = from_float<T>(w.holds(row, col) ? to_float(*w.at(row, col)) : 0.0f);
    }
  }

  template <class U>
  DEVICE void fetch_packs(Window<U> w) {
#pragma unroll 1
    for (int i = threadIdx.x * 8; i < Rows * Cols; i += blockDim.x * 8) {
      int row = i / Cols, col = i % Cols;
      float pack[8] = {};
      if (w.holds(row, col)) {
        if constexpr (is_bf16<U>) {
          cp_async(&at[row][col], w.at(row, col));
          continue;
        } else {
          load(pack, w.at(row, col));
        }
      }
      store(&at[row][col], pack);
    }
  }

  DEVICE Fragment get(int row, int col) const {
    Fragment f(row, col);
    f.each([&](int i, int r, int c) { f[i] = (*this)(r, c); });
    return f;
  }

  DEVICE void put(const Fragment& f) {
    f.each([&](int i, int r, int c) {
      if constexpr (!is_bf16<T>) {
        at[r][c] = f[i];
      } else if (i % 2 == 0) {
        *reinterpret_cast<u32*>(&at[r][c]) = pack_bf16(f[i], f[i + 1]);
      }
    });
  }
};

// A barrier, after which all fetched tiles are there.
DEVICE void await_tiles() {
  cp_async_commit();
  cp_async_wait<0>();
  __syncthreads();
}

// Adds x b to c on the tensor cores, for a square x that meets b's rows from k on.
template <int Pitch, bool Transposed>
DEVICE void multiply_square(Fragment& c, const u32 (&x)[4], Factor<bf16, Pitch, Transposed> b, int k) {
  // Lanes 8r to 8r + 7 point at quarter r of a square: down first, then across.
  int line = lane_id() % 8, down = lane_id() / 8 % 2 * 8, across = lane_id() / 16 * 8;
  u32 y[4];
  if constexpr (Transposed) {
    ldmatrix(y, b.at(k + down, c.col + across + line));
  } else {
    ldmatrix_trans(y, b.at(k + down + line, c.col + across));
  }
  mma(c.sum[0], x, y[0], y[1]);
  mma(c.sum[1], x, y[2], y[3]);
}

// A Fragment already has the layout of a first factor, and only needs rounding.
template <int Pitch, bool Transposed>
DEVICE void multiply_square(Fragment& c, const Fragment& a, Factor<bf16, Pitch, Transposed> b, int k) {
  u32 x[4] = {pack_bf16(a[0], a[1]), pack_bf16(a[2], a[3]), pack_bf16(a[4], a[5]), pack_bf16(a[6], a[7])};
  multiply_square(c, x, b, k);
}

// Adds to c its part of a b, summed from `from`, a multiple of SIDE, to `to`. Both factors hold
// zeros from there to the next multiple.
template <class T, int PitchA, bool TransposedA, int PitchB, bool TransposedB>
DEVICE void multiply(Fragment& c, Factor<T, PitchA, TransposedA> a, Factor<T, PitchB, TransposedB> b, int from, int to) {
  if constexpr (is_bf16<T>) {
    int line = lane_id() % 8, down = lane_id() / 8 % 2 * 8, across = lane_id() / 16 * 8;
#pragma unroll 2
    for (int k = from; k < to; k += SIDE) {
      u32 x[4];
      if constexpr (TransposedA) {
        ldmatrix_trans(x, a.at(c.row + down, k + across + line));
      } else {
        ldmatrix(x, a.at(c.row + down + line, k + across));
      }
      multiply_square(c, x, b, k);
    }
  } else {
#pragma unroll 1
    for (int k = from; k < to; k++) {
      c.each([&](int i, int row, int col) { c[i] += *a.at(row, k) * *b.at(k, col); });
    }
  }
}

// A second factor that keeps about 16 bits, as a bf16 matrix and what its rounding lost.
template <class T, int Rows, int Cols>
struct FineTile {
  Tile<T, Rows, Cols> rounded;
  Tile<T, is_bf16<T> ? Rows : 1, Cols> lost;

  DEVICE void put(const Fragment& f, bool fine = true) {
    rounded.put(f);
    if (is_bf16<T> && fine) lost.put(f.lost());
  }
};

// Unless `fine`, this takes the rounded part alone.
template <class T, int Pitch, bool Transposed, int Rows, int Cols>
DEVICE void multiply(Fragment& c, Factor<T, Pitch, Transposed> a, const FineTile<T, Rows, Cols>& b, int from, int to, bool fine = true) {
  if (is_bf16<T> && fine) multiply(c, a, b.lost.plain(), from, to);
  multiply(c, a, b.rounded.plain(), from, to);
}

// A first factor that keeps about 16 bits: SIDE rows of a lower triangular float matrix in global
// memory, or of its transpose. At bf16 they wait in registers, for shared memory has no room.
template <class T, int Size, bool Transposed>
struct Stripe {
  Window<float> matrix;
  int from, to;  // the columns that hold more than zeros
  Fragment squares[Size / SIDE];

  DEVICE Stripe(Window<float> matrix, int row)
      : matrix(matrix), from(Transposed ? row : 0), to(Transposed ? matrix.rows : min(row + SIDE, matrix.rows)) {
    if constexpr (is_bf16<T>) {
#pragma unroll
      for (int k = 0; k < Size; k += SIDE) {
        if (k < from || k >= to) continue;
        Fragment(row, k).each([&](int i, int r, int c) { squares[k / SIDE][i] = at(r, c); });
      }
    }
  }

  DEVICE float at(int row, int col) const {
    int r = Transposed ? col : row, c = Transposed ? row : col;
    return r < matrix.rows ? *matrix.at(r, c) : 0.0f;
  }
};

// Adds a b to c, which has a's rows. Unless `fine`, a is rounded.
template <class T, int Size, bool Transposed, int Cols>
DEVICE void multiply(Fragment& c, const Stripe<T, Size, Transposed>& a, const Tile<T, Size, Cols>& b, bool fine = true) {
  if constexpr (is_bf16<T>) {
#pragma unroll
    for (int k = 0; k < Size; k += SIDE) {
      if (k < a.from || k >= a.to) continue;
      if (fine) multiply_square(c, a.squares[k / SIDE].lost(), b.plain(), k);
      multiply_square(c, a.squares[k / SIDE], b.plain(), k);
    }
  } else {
#pragma unroll 1
    for (int k = a.from; k < a.to; k++) {
      c.each([&](int i, int row, int col) { c[i] += a.at(row, k) * b(k, col); });
    }
  }
}

// The product of the two lost parts is too small to matter.
template <class T, int Size, bool Transposed, int Cols>
DEVICE void multiply(Fragment& c, const Stripe<T, Size, Transposed>& a, const FineTile<T, Size, Cols>& b, bool fine = true) {
  if constexpr (is_bf16<T>) {
    if (fine) multiply(c, a, b.lost, false);
  }
  multiply(c, a, b.rounded, fine);
}
