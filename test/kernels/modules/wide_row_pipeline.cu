/* The host's build of wide_row_pipeline.cu. */
#include "test/kernels/cuda.cuh"

#include "test/nvls/looped.cuh"

#include "collectives/gpu/kernel/wide_row_pipeline.cu"

HOST_KERNEL(chorale_wide_row_pipeline);
