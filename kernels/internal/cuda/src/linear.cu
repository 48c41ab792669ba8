// What the projections need besides their products.
#include "prelude.cuh"

// One block for each token.
ACT_KERNEL(embed, 256, (float* out, const T* table, const int* ids, int width), (out, table, ids, width)) {
  const T* row = table + (i64)ids[blockIdx.x] * width;
  for (int i = threadIdx.x; i < width; i += blockDim.x) out[(i64)blockIdx.x * width + i] = to_float(row[i]);
}

// Copies `in`, which is `width` wide, to the columns of `out` from `first` on, and zeroes the other
// columns. One block for each row.
ACT_KERNEL(lora_place, 256, (T* out, int out_width, const float* in, int width, int first),
           (out, out_width, in, width, first)) {
  for (int i = threadIdx.x; i < out_width; i += blockDim.x) {
    bool inside = i >= first && i < first + width;
    out[(i64)blockIdx.x * out_width + i] = from_float<T>(inside ? in[(i64)blockIdx.x * width + i - first] : 0.0f);
  }
}
