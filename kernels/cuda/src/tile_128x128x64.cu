#include "matmul.cuh"

TRAINING_TILE(matmul_forward_128x128x64, matmul_backward_128x128x64, 128, 128, 64, 3)
