#include "matmul.cuh"

DECODE_TILE(matmul_decode_128x64x64, matmul_swiglu_128x64x64, 128, 64, 64, 3)
