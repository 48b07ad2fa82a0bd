/* The host's build of stored.cu. */
#include "test/kernels/cuda.cuh"

#include "collectives/gpu/stored.cu"

HOST_KERNEL(chorale_store_words);
HOST_KERNEL(chorale_add_refusals);
HOST_KERNEL(chorale_run_transfers);
