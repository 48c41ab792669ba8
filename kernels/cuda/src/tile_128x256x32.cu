#include "matmul.cuh"

TRAINING_TILE(128, 256, 32, 4)
