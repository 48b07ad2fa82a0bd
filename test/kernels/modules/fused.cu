/* The host's build of fused.cu. */
#include "test/kernels/cuda.cuh"

#include "collectives/gpu/kernel/fused.cu"

HOST_KERNEL(chorale_fused);
