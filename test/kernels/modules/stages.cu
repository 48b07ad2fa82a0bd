/* The host's build of stages.cu. */
#include "test/kernels/cuda.cuh"

#include "collectives/gpu/stages.cu"

HOST_KERNEL(chorale_widen);
HOST_KERNEL(chorale_add);
HOST_KERNEL(chorale_route_tokens);
HOST_KERNEL(chorale_place_rows);
HOST_KERNEL(chorale_route_results);
HOST_KERNEL(chorale_weigh);
