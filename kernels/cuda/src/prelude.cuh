// What every kernel may use. NVRTC compiles the kernels for the GPU and g++ for the emulator, both
// unchanged and without a C library. Besides this file and the wrappers in ptx.cuh, both have:
//
//   threadIdx blockIdx blockDim gridDim __shared__ __align__ __restrict__ __ldg #pragma unroll
//   __syncthreads __syncthreads_or __syncwarp; integer atomicAdd atomicMax atomicMin atomicOr
//   float2 float4 int2 int4 uint2 uint4 and their make_ functions
//   min max fminf fmaxf fabsf fmaf floorf sqrtf rsqrtf expf exp2f expm1f logf log2f log1pf tanhf
//   sincosf __expf __logf __fdividef __fmul_rn __fadd_rn isnan isinf isfinite __popc __ffs __clz
//   __float_as_uint __uint_as_float __float_as_int __int_as_float
//
// Blocks are whole warps. A whole warp reaches each shuffle, mma and ldmatrix together.
#pragma once

typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;  // for every offset into a global buffer
typedef unsigned long long u64;

#define DEVICE __device__ __forceinline__

#ifdef __CUDACC_RTC__
#include "ptx.cuh"
#endif

// KERNEL(name, threads)(parameters) { ... } defines an entry for blocks of at most that many
// threads. An optional third argument is the number of blocks that must fit on a multiprocessor.
#define KERNEL(name, ...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name

// ACT_KERNEL(name, name_bf16, name_f32, threads, (T* y, int n), (y, n)) { ... } defines those two entries,
// with T as the type of activations. A macro as `threads` may give both bounds.
// No macro pastes an entry's name together, so that grep finds whatever a profiler shows.
#define ACT_KERNEL(body, bf16_entry, f32_entry, threads, parameters, arguments) \
  template <class T>                                                            \
  DEVICE void body parameters;                                                  \
  ACT_ENTRY(body, bf16_entry, with_bf16, parameters, arguments, threads)        \
  ACT_ENTRY(body, f32_entry, with_f32, parameters, arguments, threads)          \
  template <class T>                                                            \
  DEVICE void body parameters

#define ACT_ENTRY(body, entry, scope, parameters, arguments, ...) \
  namespace scope {                                               \
  KERNEL(entry, __VA_ARGS__) parameters { body<T> arguments; }    \
  }                                                               \
  using scope::entry;

#define INF __uint_as_float(0x7f800000u)
#define QUIET_NAN __uint_as_float(0x7fc00000u)

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

// The tables of a pass; see ops.Segment and ops.Span. A segment's spans are
// spans[first_span] to spans[first_span + span_count - 1].
constexpr int MAX_SPAN = 64;
constexpr int NO_SLOT = -1;
struct Segment {
  int start, len, position, first_span, span_count, from, to, level;
};
struct Span {
  int row, len, position;
};

// Number types.

struct bf16 {
  u16 bits;
};

// Where ACT_KERNEL puts its entries.
namespace with_bf16 {
typedef bf16 T;
}
namespace with_f32 {
typedef float T;
}

template <class T>
constexpr bool is_bf16 = sizeof(T) == 2;

DEVICE float low_bf16(u32 pair) { return __uint_as_float(pair << 16); }
DEVICE float high_bf16(u32 pair) { return __uint_as_float(pair & 0xffff0000u); }

DEVICE float to_float(float x) { return x; }
DEVICE float to_float(bf16 x) { return low_bf16(x.bits); }

template <class T>
DEVICE T from_float(float x) {
  if constexpr (is_bf16<T>) {
    return bf16{(u16)pack_bf16(x, 0.0f)};
  } else {
    return x;
  }
}

// Returns x as it would read after a store as T.
template <class T>
DEVICE float round_to(float x) {
  return to_float(from_float<T>(x));
}

// Memory.

template <class T>
DEVICE T* dynamic_shared() {
  return reinterpret_cast<T*>(dynamic_shared_bytes());
}

// N elements that move in the widest accesses there are, and so must be aligned to their total size
// or to 16 bytes, whichever is less.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

// Reads a Pack of N elements as floats.
template <int N, class T>
DEVICE void load(float (&out)[N], const T* p) {
  Pack<T, N> pack = *reinterpret_cast<const Pack<T, N>*>(p);
#pragma unroll
  for (int i = 0; i < N; i++) out[i] = to_float(pack.at[i]);
}

// Writes N floats as a Pack.
template <int N, class T>
DEVICE void store(T* p, const float (&values)[N]) {
  Pack<T, N> pack;
#pragma unroll
  for (int i = 0; i < N; i++) pack.at[i] = from_float<T>(values[i]);
  *reinterpret_cast<Pack<T, N>*>(p) = pack;
}

// As store, to global memory, for a branch whose other side stores the same elements one by one.
// There NVRTC may split a Pack, so that the two sides can share an instruction.
template <class T>
DEVICE void store_whole(T* p, const float (&x)[4]) {
  if constexpr (is_bf16<T>) {
    store_words(p, pack_bf16(x[0], x[1]), pack_bf16(x[2], x[3]));
  } else {
    store_words(p, __float_as_uint(x[0]), __float_as_uint(x[1]), __float_as_uint(x[2]), __float_as_uint(x[3]));
  }
}

// Arithmetic.

__host__ __device__ constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

DEVICE float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }
DEVICE float silu(float x) { return x * sigmoid(x); }
DEVICE float silu_slope(float x) {
  float s = sigmoid(x);
  return s * (1.0f + x * (1.0f - s));
}

// Warps and blocks. These take blocks to be one-dimensional, and values to be float, int or u32.

DEVICE int lane_id() { return threadIdx.x % WARP; }
DEVICE int warp_id() { return threadIdx.x / WARP; }

template <class T>
DEVICE T shuffle(T x, int lane) {
  return __shfl_sync(ALL_LANES, x, lane);
}
template <class T>
DEVICE T shuffle_xor(T x, int mask) {
  return __shfl_xor_sync(ALL_LANES, x, mask);
}
// A lane with no neighbour at that distance keeps its own value.
template <class T>
DEVICE T shuffle_up(T x, int distance) {
  return __shfl_up_sync(ALL_LANES, x, distance);
}
template <class T>
DEVICE T shuffle_down(T x, int distance) {
  return __shfl_down_sync(ALL_LANES, x, distance);
}
// Bit l of the result is lane l's vote.
DEVICE u32 ballot(bool vote) { return __ballot_sync(ALL_LANES, vote); }

struct Plus {
  template <class T>
  DEVICE T operator()(T a, T b) const { return a + b; }
};
// Larger drops a NaN, as fmaxf does.
struct Larger {
  template <class T>
  DEVICE T operator()(T a, T b) const { return max(a, b); }
};

// Combines x over each aligned group of Width lanes, in a fixed order. Every lane gets the result.
template <int Width, class T, class Op>
DEVICE T warp_reduce(T x, Op op) {
#pragma unroll
  for (int mask = Width / 2; mask > 0; mask /= 2) x = op(x, shuffle_xor(x, mask));
  return x;
}
template <int Width = WARP, class T>
DEVICE T warp_sum(T x) { return warp_reduce<Width>(x, Plus()); }
template <int Width = WARP, class T>
DEVICE T warp_max(T x) { return warp_reduce<Width>(x, Larger()); }

// Combines x over the block, in a fixed order. Every thread calls it and gets the result. It holds
// barriers, so calls may follow one another.
template <class T, class Op>
DEVICE T block_reduce(T x, Op op) {
  __shared__ T of_warp[WARP];
  x = warp_reduce<WARP>(x, op);
  if (lane_id() == 0) of_warp[warp_id()] = x;
  __syncthreads();
  x = of_warp[0];
  for (int w = 1; w < (int)blockDim.x / WARP; w++) x = op(x, of_warp[w]);
  __syncthreads();
  return x;
}
template <class T>
DEVICE T block_sum(T x) { return block_reduce(x, Plus()); }
template <class T>
DEVICE T block_max(T x) { return block_reduce(x, Larger()); }
