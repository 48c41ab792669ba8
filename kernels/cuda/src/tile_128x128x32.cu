#include "matmul.cuh"

TRAINING_TILE(128, 128, 32, 3)
