// Matrix products: c[m, n] = scale * (low_a low_b) + a b + bias. The first term is an adapter's, and
// runs through the same pipeline as a few more steps along k.
//
// Block x is a tile of c. Block y is a split: it covers split_k of k, and writes its own copy of c
// for matmul_sum to add up. The adapter and the bias go to the first split.
#include "matmul_tile.cuh"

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

template <class T>
struct Product {
  void* c;
  int c_is_f32;
  const float* bias;
  int m, n, split_k;
  Term<T> base, low;
  float scale;
};

// This block's share of a product: a square of c, and the steps along k, the adapter's first.
template <int Side, int Depth>
struct Share {
  int row, col, first_k, low_steps, steps;

  template <class T>
  DEVICE Share(const Product<T>& p, unsigned tile) {
    // Blocks that run together cover a patch of c, so that both operands stay in the L2 cache.
    constexpr int BAND = 8;
    int across = ceil_div(p.n, Side), band = tile / (BAND * across), within = tile % (BAND * across);
    int height = min(BAND, ceil_div(p.m, Side) - band * BAND);
    row = (band * BAND + within % height) * Side;
    col = within / height * Side;
    first_k = blockIdx.y * p.split_k;
    low_steps = blockIdx.y == 0 ? ceil_div(p.low.k, Depth) : 0;
    steps = low_steps + ceil_div(min(p.split_k, p.base.k - first_k), Depth);
  }

  // Returns where a step starts along the k of its term.
  DEVICE int k_of(int step) const { return step < low_steps ? step * Depth : first_k + (step - low_steps) * Depth; }
};

template <class T>
DEVICE T choose(bool first, T x, T y) {
  return first ? x : y;
}

constexpr int THREADS = 128;  // two warps by two
constexpr int DEPTH = 64;

// One step's worth of an operand: Side of m or n, by DEPTH of k.
template <int Side, bool KAcross>
struct Panel : Tile<KAcross ? DEPTH : Side, KAcross ? Side : DEPTH> {
  DEVICE void fetch(Operand<bf16> x, int first, int count, int first_k, int k) const {
    Strided rows{x.stride};
    bool aligned = rows_aligned(x.data, x.stride);
    if constexpr (KAcross) {
      this->template fill<THREADS>(x.data + (i64)first_k * x.stride + first, rows, k - first_k, count - first, aligned);
    } else {
      this->template fill<THREADS>(x.data + (i64)first * x.stride + first_k, rows, count - first, k - first_k, aligned);
    }
  }
  DEVICE void as_a(u32 (&out)[4], int m, int k) const { KAcross ? this->a_km(out, k, m) : this->a_mk(out, m, k); }
  DEVICE void as_b(u32 (&out)[4], int n, int k) const { KAcross ? this->b_kn(out, k, n) : this->b_nk(out, n, k); }
};

// Floats added to each row of the finished tile in shared memory, to keep its stores in different banks.
constexpr int SKEW = 8;

// Copies the finished tile to c, whole rows at a time.
template <int Side, class Out>
DEVICE void write_tile(Out* c, const float* tile, const float* bias, int row, int col, int m, int n) {
  constexpr int PIECES = Side / 4;
  int offset = threadIdx.x % PIECES * 4, width = min(4, n - col - offset);
  if (width <= 0) return;
  float shift[4];
#pragma unroll
  for (int i = 0; i < 4; i++) shift[i] = bias && i < width ? bias[col + offset + i] : 0.0f;
  bool aligned = n % 4 == 0 && (u64)c % (4 * sizeof(Out)) == 0;
#pragma unroll 2
  for (int r = threadIdx.x / PIECES; r < min(Side, m - row); r += THREADS / PIECES) {
    float values[4];
    load(values, tile + r * (Side + SKEW) + offset);
#pragma unroll
    for (int i = 0; i < 4; i++) values[i] += shift[i];
    Out* target = c + (i64)(row + r) * n + col + offset;
    if (aligned) {
      store(target, values);
    } else {
#pragma unroll
      for (int i = 0; i < 4; i++) {
        if (i < width) target[i] = from_float<Out>(values[i]);
      }
    }
  }
}

// Needs Stages * 2 * Side * DEPTH elements of shared memory.
template <int Side, int Stages, bool AKAcross, bool BKAcross>
DEVICE void multiply(const Product<bf16> p, unsigned tile_of_c = blockIdx.x) {
  constexpr int BLOCKS = Side / 2 / 16;  // 16x16 blocks along a side of a warp's quarter
  constexpr int PANEL = Side * DEPTH;
  static_assert(Side * (Side + SKEW) * sizeof(float) <= Stages * 2 * PANEL * sizeof(bf16), "the result fits the stages");
  const Share<Side, DEPTH> share(p, tile_of_c);
  int warp_row = warp_id() / 2 * (Side / 2), warp_col = warp_id() % 2 * (Side / 2);
  bool idle = share.row + warp_row >= p.m || share.col + warp_col >= p.n;
  bf16* stages = dynamic_shared<bf16>();
  float sum[BLOCKS][2 * BLOCKS][4] = {};

  // The steps before 0 only start the first copies.
#pragma unroll 1
  for (int step = 1 - Stages; step < share.steps; step++) {
    cp_async_wait<Stages - 2>();
    __syncthreads();  // this step's panels have arrived, and the last step's are free
    int next = step + Stages - 1;
    if (next < share.steps) {
      bf16* stage = stages + next % Stages * 2 * PANEL;
      Term<bf16> term = choose(next < share.low_steps, p.low, p.base);
      Panel<Side, AKAcross>{{stage}}.fetch(term.a, share.row, p.m, share.k_of(next), term.k);
      Panel<Side, BKAcross>{{stage + PANEL}}.fetch(term.b, share.col, p.n, share.k_of(next), term.k);
    }
    cp_async_commit();
    if (step < 0 || idle) continue;

    bf16* stage = stages + step % Stages * 2 * PANEL;
#pragma unroll
    for (int k = 0; k < DEPTH; k += 16) {
      u32 a[BLOCKS][4];
#pragma unroll
      for (int i = 0; i < BLOCKS; i++) Panel<Side, AKAcross>{{stage}}.as_a(a[i], warp_row + 16 * i, k);
#pragma unroll
      for (int j = 0; j < BLOCKS; j++) {
        u32 b[4];
        Panel<Side, BKAcross>{{stage + PANEL}}.as_b(b, warp_col + 16 * j, k);
#pragma unroll
        for (int i = 0; i < BLOCKS; i++) {
          mma(sum[i][2 * j], a[i], b[0], b[1]);
          mma(sum[i][2 * j + 1], a[i], b[2], b[3]);
        }
      }
    }
    if (step == share.low_steps - 1) {
#pragma unroll
      for (int i = 0; i < BLOCKS * 2 * BLOCKS * 4; i++) sum[i / (8 * BLOCKS)][i / 4 % (2 * BLOCKS)][i % 4] *= p.scale;
    }
  }

  __syncthreads();
  float* tile = dynamic_shared<float>();
  float* mine = tile + (warp_row + fragment_row()) * (Side + SKEW) + warp_col + fragment_col();
#pragma unroll
  for (int i = 0; i < 2 * BLOCKS; i++) {
#pragma unroll
    for (int j = 0; j < 2 * BLOCKS; j++) {
      const float* pair = &sum[i / 2][j][i % 2 * 2];
      *reinterpret_cast<float2*>(mine + 8 * i * (Side + SKEW) + 8 * j) = make_float2(pair[0], pair[1]);
    }
  }
  __syncthreads();
  const float* bias = blockIdx.y == 0 ? p.bias : nullptr;
  if (p.c_is_f32) {
    write_tile<Side>((float*)p.c + (i64)blockIdx.y * p.m * p.n, tile, bias, share.row, share.col, p.m, p.n);
  } else {
    write_tile<Side>((bf16*)p.c, tile, bias, share.row, share.col, p.m, p.n);
  }
}

// X W', for many rows and for few.
KERNEL(matmul_forward, THREADS, 1)(Product<bf16> p) { multiply<128, 3, false, false>(p); }
KERNEL(matmul_narrow, THREADS)(Product<bf16> p) { multiply<64, 4, false, false>(p); }
// Two such products with the same splits. The tiles of q follow those of p.
KERNEL(matmul_narrow_pair, THREADS)(Product<bf16> p, Product<bf16> q) {
  unsigned tiles = ceil_div(p.m, 64) * ceil_div(p.n, 64);
  bool first = blockIdx.x < tiles;
  multiply<64, 4, false, false>(choose(first, p, q), first ? blockIdx.x : blockIdx.x - tiles);
}
// dY W.
KERNEL(matmul_backward, THREADS, 1)(Product<bf16> p) { multiply<128, 3, false, true>(p); }
// dY' X, where one side of the result is an adapter's rank.
KERNEL(matmul_gradient, THREADS)(Product<bf16> p) { multiply<64, 4, true, true>(p); }

constexpr int F32_THREADS = 256;  // 16 by 16, each with 4 by 4 sums
constexpr int F32_SIDE = 64;
constexpr int F32_DEPTH = 32;
typedef float F32Panel[F32_DEPTH][F32_SIDE + 4];

DEVICE void fetch_f32(F32Panel& panel, Operand<float> x, bool k_across, int first, int count, int first_k, int k) {
  for (int i = threadIdx.x; i < F32_SIDE * F32_DEPTH; i += F32_THREADS) {
    int side = k_across ? i % F32_SIDE : i / F32_DEPTH, depth = k_across ? i / F32_SIDE : i % F32_DEPTH;
    i64 at = first + side, at_k = first_k + depth;
    panel[depth][side] = at < count && at_k < k ? x.data[k_across ? at_k * x.stride + at : at * x.stride + at_k] : 0.0f;
  }
}

// Every layout in float32, without the tensor cores.
KERNEL(matmul_f32, F32_THREADS)(Product<float> p, int a_k_across, int b_k_across) {
  __shared__ __align__(16) F32Panel a_panel;
  __shared__ __align__(16) F32Panel b_panel;
  const Share<F32_SIDE, F32_DEPTH> share(p, blockIdx.x);
  int my_row = threadIdx.x / 16 * 4, my_col = threadIdx.x % 16 * 4;
  int row = share.row + my_row, col = share.col + my_col;
  float sum[16] = {};

  for (int step = 0; step < share.steps; step++) {
    Term<float> term = choose(step < share.low_steps, p.low, p.base);
    fetch_f32(a_panel, term.a, a_k_across, share.row, p.m, share.k_of(step), term.k);
    fetch_f32(b_panel, term.b, b_k_across, share.col, p.n, share.k_of(step), term.k);
    __syncthreads();
    if (row < p.m && col < p.n) {
      // Summing each step apart keeps the rounding error of a long product small.
      float of_step[16] = {};
#pragma unroll 4
      for (int depth = 0; depth < F32_DEPTH; depth++) {
        float x[4], y[4];
        load(x, &a_panel[depth][my_row]);
        load(y, &b_panel[depth][my_col]);
#pragma unroll
        for (int i = 0; i < 16; i++) of_step[i] = fmaf(x[i / 4], y[i % 4], of_step[i]);
      }
      float factor = step < share.low_steps ? p.scale : 1.0f;
#pragma unroll
      for (int i = 0; i < 16; i++) sum[i] = fmaf(factor, of_step[i], sum[i]);
    }
    __syncthreads();
  }

  float* out = (float*)p.c + (i64)blockIdx.y * p.m * p.n;
#pragma unroll
  for (int i = 0; i < 16; i++) {
    int r = row + i / 4, j = col + i % 4;
    if (r < p.m && j < p.n) out[(i64)r * p.n + j] = sum[i] + (p.bias && blockIdx.y == 0 ? p.bias[j] : 0.0f);
  }
}

// Sets c to scale times the sum of the splits, or with `add` adds that to c.
ACT_KERNEL(matmul_sum, 256, (T* c, const float* splits, int split_count, int size, float scale, int add),
           (c, splits, split_count, size, scale, add)) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size) return;
  float sum = 0.0f;
  for (int s = 0; s < split_count; s++) sum += splits[(i64)s * size + i];
  c[i] = from_float<T>(scale * sum + (add ? to_float(c[i]) : 0.0f));
}
