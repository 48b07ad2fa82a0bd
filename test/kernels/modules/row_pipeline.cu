/* The host's build of row_pipeline.cu. */
#include "test/kernels/cuda.cuh"

#include "test/nvls/looped.cuh"

#include "collectives/gpu/kernel/row_pipeline.cu"

HOST_KERNEL(chorale_row_pipeline);
