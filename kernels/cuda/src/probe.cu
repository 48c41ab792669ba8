// One warp's use of each wrapper, with its registers laid bare for probe.go to judge. A layout that
// the kernels and the emulator both get wrong would cancel out in every other test; on a GPU it
// shows here.
#include "prelude.cuh"

#define PROBE(name) KERNEL(name, WARP)(u32* out, const u32* in)

PROBE(probe_pack_bf16) {
  int l = lane_id();
  out[l] = pack_bf16(__uint_as_float(in[2 * l]), __uint_as_float(in[2 * l + 1]));
}

PROBE(probe_shuffle) {
  int l = lane_id();
  out[5 * l] = shuffle(in[l], (7 * l + 3) % WARP);
  out[5 * l + 1] = shuffle_xor(in[l], 5);
  out[5 * l + 2] = shuffle_up(in[l], 3);
  out[5 * l + 3] = shuffle_down(in[l], 3);
  out[5 * l + 4] = ballot(in[l] % 3 == 0);
}

// A lane's input is its a, b and c registers.
PROBE(probe_mma) {
  in += 10 * lane_id();
  u32 a[4] = {in[0], in[1], in[2], in[3]};
  float c[4];
#pragma unroll
  for (int r = 0; r < 4; r++) c[r] = __uint_as_float(in[6 + r]);
  mma(c, a, in[4], in[5]);
#pragma unroll
  for (int r = 0; r < 4; r++) out[4 * lane_id() + r] = __float_as_uint(c[r]);
}

// The input is 32 rows of 16 bytes, which the lanes point at out of order.
template <bool Transposed>
DEVICE void load_matrices(u32* out, const u32* in) {
  __shared__ uint4 rows[WARP];
  int l = lane_id();
  rows[l] = reinterpret_cast<const uint4*>(in)[l];
  __syncthreads();
  u32 fragment[4];
  if (Transposed) {
    ldmatrix_trans(fragment, &rows[(7 * l + 3) % WARP]);
  } else {
    ldmatrix(fragment, &rows[(7 * l + 3) % WARP]);
  }
#pragma unroll
  for (int r = 0; r < 4; r++) out[4 * l + r] = fragment[r];
}

PROBE(probe_ldmatrix) { load_matrices<false>(out, in); }
PROBE(probe_ldmatrix_trans) { load_matrices<true>(out, in); }

// Each lane copies four words with one store, and two more with another.
PROBE(probe_store_words) {
  int four = 4 * lane_id(), two = 4 * WARP + 2 * lane_id();
  store_words(out + four, in[four], in[four + 1], in[four + 2], in[four + 3]);
  store_words(out + two, in[two], in[two + 1]);
}

// Two groups of 32 rows: whole ones, then ones cut to l % 17 bytes. Each lane reads another's.
PROBE(probe_cp_async) {
  __shared__ uint4 rows[2 * WARP];
  int l = lane_id();
  rows[l] = rows[WARP + l] = make_uint4(~0u, ~0u, ~0u, ~0u);
  __syncthreads();
  cp_async(&rows[l], in + 4 * l);
  cp_async_commit();
  cp_async(&rows[WARP + l], in + 4 * (WARP + l), l % 17);
  cp_async_commit();
  cp_async_wait<1>();
  __syncthreads();
  reinterpret_cast<uint4*>(out)[l ^ 1] = rows[l ^ 1];
  cp_async_wait<0>();
  __syncthreads();
  reinterpret_cast<uint4*>(out)[WARP + (l ^ 1)] = rows[WARP + (l ^ 1)];
}

// Spreads the input over the 99 KiB that any kernel may ask for, and reads it back reversed.
PROBE(probe_dynamic_shared) {
  constexpr int STRIDE = (99 << 10) / sizeof(u32) / WARP;
  u32* shared = dynamic_shared<u32>();
  int l = lane_id();
  shared[(l + 1) * STRIDE - 1] = in[l];
  __syncthreads();
  out[l] = shared[(WARP - l) * STRIDE - 1];
}
