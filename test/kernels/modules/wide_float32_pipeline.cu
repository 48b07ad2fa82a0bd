/* The host's build of wide_float32_pipeline.cu. */
#include "test/kernels/cuda.cuh"

#include "test/nvls/looped.cuh"

#include "collectives/gpu/kernel/wide_float32_pipeline.cu"

HOST_KERNEL(chorale_wide_float32_pipeline);
