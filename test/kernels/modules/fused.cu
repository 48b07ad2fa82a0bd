/* The host's build of fused.cu. */
#include "test/kernels/cuda.cuh"

#include "collectives/gpu/kernel/fused.cu"

HOST_KERNEL(chorale_fused);
HOST_KERNEL(chorale_common_fused_2);
HOST_KERNEL(chorale_common_fused_4);
HOST_KERNEL(chorale_common_fused_8);
