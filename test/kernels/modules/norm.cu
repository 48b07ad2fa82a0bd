/* The host's build of norm.cu. */
#include "test/kernels/cuda.cuh"

#include "collectives/gpu/norm.cu"

HOST_KERNEL(chorale_any_norm);
HOST_KERNEL(chorale_aligned_norm_f32);
HOST_KERNEL(chorale_aligned_norm_f16);
HOST_KERNEL(chorale_aligned_norm_bf16);
HOST_KERNEL(chorale_overlapped_norm);
