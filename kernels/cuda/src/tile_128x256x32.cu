#include "matmul.cuh"

TRAINING_TILE(matmul_forward_128x256x32, matmul_backward_128x256x32, 128, 256, 32, 4)
