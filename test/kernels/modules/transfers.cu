/* The host's build of transfers.cu. */
#include "test/kernels/cuda.cuh"

#include "collectives/gpu/kernel/transfers.cu"

HOST_KERNEL(chorale_small_transfers_4);
HOST_KERNEL(chorale_aligned_small_transfers_4);
HOST_KERNEL(chorale_eager_transfers_4);
HOST_KERNEL(chorale_transfers_16);
HOST_KERNEL(chorale_transfers_128);
