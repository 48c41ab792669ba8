#include "matmul.cuh"

DECODE_TILE(matmul_decode_16x64x128, matmul_swiglu_16x64x128, 16, 64, 128, 3)
