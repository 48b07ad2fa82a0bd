/* The host's build of skip.cu. */
#include "test/kernels/cuda.cuh"

#include "collectives/gpu/kernel/skip.cu"

HOST_KERNEL(chorale_skip);
