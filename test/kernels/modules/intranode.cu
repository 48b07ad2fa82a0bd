/* The host's build of intranode.cu. */
#include "test/kernels/cuda.cuh"

#include "test/nvls/looped.cuh"

#include "collectives/gpu/kernel/intranode.cu"

#define HOST_KERNELS(ranks) HOST_KERNEL(chorale_intranode_##ranks);

FOR_EACH_CAPACITY(HOST_KERNELS)

#define SHIFTING_HOST_KERNEL(ranks) HOST_KERNEL(chorale_shifting_intranode_##ranks);

FOR_EACH_SMALL_CAPACITY(SHIFTING_HOST_KERNEL)
