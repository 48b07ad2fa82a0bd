/* The host's build of the copy-engine executor's kernels, for test/driver/engines.h. */
#include "test/kernels/cuda.cuh"

#include "collectives/gpu/copy_engine/kernels.cu"

HOST_KERNEL(chorale_sign_lanes);
HOST_KERNEL(chorale_check_lanes);
HOST_KERNEL(chorale_reduce_slots);
