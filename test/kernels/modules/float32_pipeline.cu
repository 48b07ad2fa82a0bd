/* The host's build of float32_pipeline.cu. */
#include "test/kernels/cuda.cuh"

#include "test/nvls/looped.cuh"

#include "collectives/gpu/kernel/float32_pipeline.cu"

HOST_KERNEL(chorale_float32_pipeline);
