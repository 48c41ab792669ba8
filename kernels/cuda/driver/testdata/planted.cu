// A kernel that reverses 128 packs of four floats, and has faults to switch on.
#include "../../src/prelude.cuh"

// In the order of planted_test.go.
enum Fault {
  NONE,
  NO_BARRIER,
  NO_SECOND_BARRIER,
  NO_WARP_BARRIER,
  NO_WAIT,
  SHORT_WAIT,
  UNSET_STATIC_SHARED,
  UNSET_DYNAMIC_SHARED,
  BLOCKS_RACE,
  WRITE_PAST_END,
  WRITE_BEFORE_START,
  READ_PAST_END,
  PAST_SHARED,
  MISALIGNED_LOAD,
  MISALIGNED_STORE,
  MISALIGNED_COPY,
  MISALIGNED_LDMATRIX,
  LDMATRIX_FROM_GLOBAL,
  PARTIAL_WARP,
  LANES_DIVERGE,
  BARRIERS_DIVERGE,
};

constexpr int THREADS = 128;

KERNEL(reverse, THREADS)(float* out, const float* in, int fault) {
  __shared__ float zeros[THREADS];
  float* tile = dynamic_shared<float>();  // THREADS packs, and one more
  int i = threadIdx.x;
  if (blockIdx.x > 0) {
    if (fault == BLOCKS_RACE) out[i] = 0.0f;
    return;
  }

  cp_async(tile + 4 * i, in + 4 * i + (fault == MISALIGNED_COPY));
  cp_async_commit();
  if (fault == SHORT_WAIT) {
    cp_async_wait<1>();
  } else if (fault != NO_WAIT) {
    cp_async_wait<0>();
  }
  if (fault != NO_BARRIER) __syncthreads();
  float pack[4];
  load(pack, tile + 4 * (THREADS - 1 - i) + (fault == MISALIGNED_LOAD));
  if (fault != NO_SECOND_BARRIER) __syncthreads();
  tile[4 * i] = 0.0f;

  if (fault != UNSET_STATIC_SHARED) zeros[i] = 0.0f;
  if (fault != NO_WARP_BARRIER) __syncwarp();
  pack[0] += zeros[i ^ 1];
  if (fault == UNSET_DYNAMIC_SHARED) pack[0] += 0.0f * tile[4 * THREADS];
  if (fault == READ_PAST_END) pack[0] += 0.0f * in[4 * THREADS];
  if (fault == PAST_SHARED) tile[4 * THREADS + 4] = 0.0f;
  if (fault == WRITE_PAST_END) out[4 * THREADS] = 0.0f;
  if (fault == WRITE_BEFORE_START) out[-1] = 0.0f;

  u32 fragment[4];
  if (fault == MISALIGNED_LDMATRIX) ldmatrix(fragment, tile + 2);
  if (fault == LDMATRIX_FROM_GLOBAL) ldmatrix(fragment, in);
  if (fault == PARTIAL_WARP && i == 5) return;
  if (fault == LANES_DIVERGE && i == 5) __syncthreads();
  pack[1] = shuffle(pack[1], lane_id());
  if (fault == BARRIERS_DIVERGE && i < WARP) __syncthreads();
  __syncthreads();
  store(out + 4 * i + (fault == MISALIGNED_STORE && i == 0), pack);
}
