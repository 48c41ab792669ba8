// A kernel with patterns of access whose costs are known. Lane l of each warp goes to element l * stride.
#include "../../../src/prelude.cuh"

// In the order of traffic_test.go.
enum Pattern { SHARED_2, SHARED_4, SHARED_8, SHARED_16, LDMATRIX, COPY, READ_2, READ_4, READ_32, WRITE_2, WRITE_16, BRANCHES, MMA };

KERNEL(pattern, 64)(float* global, int which, int stride) {
  __shared__ __align__(16) float fixed[32 * 33];
  char* dynamic = dynamic_shared<char>();
  int at = lane_id() * stride;
  float sum = 0.0f, two[2] = {}, four[4] = {}, eight[8] = {};
  u32 matrices[4] = {};
  auto element = [&](int i) { return reinterpret_cast<const bf16*>(global)[i]; };
  switch (which) {
    case SHARED_2: sum = to_float(reinterpret_cast<bf16*>(dynamic)[at]); break;
    case SHARED_4: fixed[at] = 1.0f; __syncwarp(); sum = fixed[at]; break;
    case SHARED_8: load(two, reinterpret_cast<float*>(dynamic) + 2 * at); break;
    case SHARED_16: store(reinterpret_cast<float*>(dynamic) + 4 * at, four); break;
    case LDMATRIX: ldmatrix(matrices, dynamic + 16 * at); ldmatrix_trans(matrices, dynamic + 16 * at); break;
    case COPY: cp_async(dynamic + 16 * at, global + 4 * at, lane_id() < 16 ? 16 : 0); break;
    case READ_2: sum = to_float(element(at)); break;
    case READ_4: for (int i = 0; i < 3; i++) sum += global[32 * i + at]; break;
    case READ_32: load(eight, global + 8 * at); break;
    case WRITE_2: reinterpret_cast<bf16*>(global)[at] = from_float<bf16>(sum); break;
    case WRITE_16: store(reinterpret_cast<bf16*>(global) + 8 * at, eight); break;
    case BRANCHES:
      if (lane_id() % 2) load(two, global + 2 * at);
      load(four, global + 4 * at);
      break;
    case MMA: for (int i = 0; i < 5; i++) mma(four, matrices, 0, 0); break;
  }
  warp_sum(sum + two[1] + four[3] + eight[0] + eight[7]);  // keeps the loads alive
}
