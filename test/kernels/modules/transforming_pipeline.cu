/* The host's build of transforming_pipeline.cu. */
#include "test/kernels/cuda.cuh"

#include "test/nvls/looped.cuh"

#include "collectives/gpu/kernel/transforming_pipeline.cu"

HOST_KERNEL(chorale_transforming_pipeline);
