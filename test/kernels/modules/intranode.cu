/* The host's build of intranode.cu. */
#include "test/kernels/cuda.cuh"

#include "collectives/gpu/kernel/intranode.cu"

HOST_KERNEL(chorale_intranode_2);
HOST_KERNEL(chorale_intranode_4);
HOST_KERNEL(chorale_intranode_8);
