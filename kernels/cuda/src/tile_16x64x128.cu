#include "matmul.cuh"

DECODE_TILE(16, 64, 128, 3)
