#include "matmul.cuh"

DECODE_TILE(128, 64, 64, 3)
