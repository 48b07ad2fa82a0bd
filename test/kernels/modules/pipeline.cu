/* The host's build of pipeline.cu. */
#include "test/kernels/cuda.cuh"

#include "test/nvls/looped.cuh"

#include "collectives/gpu/kernel/pipeline.cu"

HOST_KERNEL(chorale_pipeline);
