/* The host's build of stepwise.cu. */
#include "test/kernels/cuda.cuh"

#include "collectives/gpu/kernel/stepwise.cu"

HOST_KERNEL(chorale_stepwise);
