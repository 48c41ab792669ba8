#include "matmul.cuh"

TRAINING_TILE(matmul_forward_128x128x32, matmul_backward_128x128x32, 128, 128, 32, 3)
