/* The host's build of gate.cu. */
#include "test/kernels/cuda.cuh"

#include "collectives/gpu/kernel/gate.cu"

HOST_KERNEL(chorale_gate);
