// Small matrix products from shared memory, written once for both precisions: on the tensor cores
// for bf16, and with plain multiplies in the same layout for float.
#pragma once
#include "fragment_store.cuh"

// A rectangle of global memory. Beyond its edges it reads as zero and takes no writes.
template <class T>
struct Window {
  T* first;
  int pitch, rows, cols;

  // A window is at most a chunk or a state, so offsets within it fit one register.
  DEVICE T* at(int row, int col) const { return first + (row * pitch + col); }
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
    if (w.packs(2)) return read_pairs(w);
    each([&](int i, int r, int c) { (*this)[i] = w.holds(r, c) ? to_float(*w.at(r, c)) : 0.0f; });
  }

  template <class T>
  DEVICE void read_pairs(Window<T> w) {
    each([&](int i, int r, int c) {
      if (i % 2) return;
      float pair[2] = {};
      if (w.holds(r, c)) load(pair, w.at(r, c));
      (*this)[i] = pair[0];
      (*this)[i + 1] = pair[1];
    });
  }

  // The whole warp calls this.
  template <class T>
  DEVICE void write(Window<T> w) const {
    if (!w.packs(8 / sizeof(T))) {
      each([&](int i, int r, int c) {
        if (w.holds(r, c)) *w.at(r, c) = from_float<T>((*this)[i]);
      });
    } else if constexpr (is_bf16<T>) {
#pragma unroll
      for (int half = 0; half < 2; half++) {
        int r = lane_row(half), c = col + traded_col(), i = 2 * half;
        uint2 four = trade_pairs(pack_bf16(sum[0][i], sum[0][i + 1]), pack_bf16(sum[1][i], sum[1][i + 1]));
        if (w.holds(r, c)) *reinterpret_cast<uint2*>(w.at(r, c)) = four;
      }
    } else {
      each([&](int i, int r, int c) {
        if (i % 2 == 0 && w.holds(r, c)) *reinterpret_cast<float2*>(w.at(r, c)) = make_float2((*this)[i], (*this)[i + 1]);
      });
    }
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
      if (w.packs(8)) return fetch_packs(Window<const U>{w.first, w.pitch, w.rows, w.cols});
    }
#pragma unroll 1
    for (int i = threadIdx.x; i < Rows * Cols; i += blockDim.x) {
      int row = i / Cols, col = i % Cols;
      at[row][col] = from_float<T>(w.holds(row, col) ? to_float(*w.at(row, col)) : 0.0f);
    }
  }

  DEVICE void fetch_packs(Window<const bf16> w) {
#pragma unroll 1
    for (int i = threadIdx.x * 8; i < Rows * Cols; i += blockDim.x * 8) {
      int row = i / Cols, col = i % Cols;
      bool inside = w.holds(row, col);
      cp_async(&at[row][col], inside ? w.at(row, col) : w.first, inside ? 16 : 0);
    }
  }

  // Floats pass through registers to be rounded, several loads at a time.
  DEVICE void fetch_packs(Window<const float> w) {
    constexpr int AT_ONCE = 2;
#pragma unroll 1
    for (int first = threadIdx.x * 4; first < Rows * Cols; first += AT_ONCE * blockDim.x * 4) {
      float packs[AT_ONCE][4] = {};
#pragma unroll
      for (int n = 0; n < AT_ONCE; n++) {
        int i = first + n * blockDim.x * 4;
        if (i < Rows * Cols && w.holds(i / Cols, i % Cols)) load(packs[n], w.at(i / Cols, i % Cols));
      }
#pragma unroll
      for (int n = 0; n < AT_ONCE; n++) {
        int i = first + n * blockDim.x * 4;
        if (i < Rows * Cols) store(&at[i / Cols][i % Cols], packs[n]);
      }
    }
  }

  DEVICE Fragment get(int row, int col) const {
    Fragment f(row, col);
    f.each([&](int i, int r, int c) {
      if constexpr (!is_bf16<T>) {
        f[i] = at[r][c];
      } else if (i % 2 == 0) {
        u32 pair = *reinterpret_cast<const u32*>(&at[r][c]);
        f[i] = low_bf16(pair);
        f[i + 1] = high_bf16(pair);
      }
    });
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

// These load a square of a first and of a second factor for the tensor cores. Lanes 8r to 8r + 7 point
// at its quarter r: down first, then across.
template <int Pitch, bool Transposed>
DEVICE void load_first(u32 (&x)[4], Factor<bf16, Pitch, Transposed> a, int row, int k) {
  int line = lane_id() % 8, down = lane_id() / 8 % 2 * 8, across = lane_id() / 16 * 8;
  if constexpr (Transposed) {
    ldmatrix_trans(x, a.at(row + down, k + across + line));
  } else {
    ldmatrix(x, a.at(row + down + line, k + across));
  }
}

template <int Pitch, bool Transposed>
DEVICE void load_second(u32 (&y)[4], Factor<bf16, Pitch, Transposed> b, int k, int col) {
  int line = lane_id() % 8, down = lane_id() / 8 % 2 * 8, across = lane_id() / 16 * 8;
  if constexpr (Transposed) {
    ldmatrix(y, b.at(k + down, col + across + line));
  } else {
    ldmatrix_trans(y, b.at(k + down + line, col + across));
  }
}

DEVICE void multiply_square(Fragment& c, const u32 (&x)[4], const u32 (&y)[4]) {
  mma(c.sum[0], x, y[0], y[1]);
  mma(c.sum[1], x, y[2], y[3]);
}

// A Fragment already has the layout of a first factor, and only needs rounding.
DEVICE void multiply_square(Fragment& c, const Fragment& a, const u32 (&y)[4]) {
  u32 x[4] = {pack_bf16(a[0], a[1]), pack_bf16(a[2], a[3]), pack_bf16(a[4], a[5]), pack_bf16(a[6], a[7])};
  multiply_square(c, x, y);
}

// Adds to c its part of a b, summed from `from`, a multiple of SIDE, to `to`. Both factors hold
// zeros from there to the next multiple.
template <class T, int PitchA, bool TransposedA, int PitchB, bool TransposedB>
DEVICE void multiply(Fragment& c, Factor<T, PitchA, TransposedA> a, Factor<T, PitchB, TransposedB> b, int from, int to) {
  if constexpr (is_bf16<T>) {
#pragma unroll 2
    for (int k = from; k < to; k += SIDE) {
      u32 x[4], y[4];
      load_first(x, a, c.row, k);
      load_second(y, b, k, c.col);
      multiply_square(c, x, y);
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

// Adds their parts of a b, summed up to `to`, to Count Fragments of the same columns. Shared memory is slower than
// the tensor cores, so each square is loaded once. Unless `fine`, this takes the rounded part of b alone.
template <int Count = 1, class T, int Pitch, bool Transposed, int Rows, int Cols>
DEVICE void multiply(Fragment* c, Factor<T, Pitch, Transposed> a, const FineTile<T, Rows, Cols>& b, int to, bool fine = true) {
  if constexpr (is_bf16<T>) {
#pragma unroll 2
    for (int k = 0; k < to; k += SIDE) {
      u32 x[Count][4], y[4];
#pragma unroll
      for (int n = 0; n < Count; n++) load_first(x[n], a, c[n].row, k);
      auto add = [&](const Tile<T, Rows, Cols>& part) {
        load_second(y, part.plain(), k, c->col);
#pragma unroll
        for (int n = 0; n < Count; n++) multiply_square(c[n], x[n], y);
      };
      if (fine) add(b.lost);
      add(b.rounded);
    }
  } else {
#pragma unroll
    for (int n = 0; n < Count; n++) multiply(c[n], a, b.rounded.plain(), 0, to);
  }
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
        Fragment& square = squares[k / SIDE] = Fragment(row, k);
        if constexpr (Transposed) {
          square.each([&](int i, int r, int c) { square[i] = at(r, c); });
        } else {
          square.read_pairs(matrix);
        }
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
      u32 y[4];
      load_second(y, b.plain(), k, c.col);
      if (fine) multiply_square(c, a.squares[k / SIDE].lost(), y);
      multiply_square(c, a.squares[k / SIDE], y);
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
