/* The host's build of multicast.cu, for the looped build of the library. */
#include "test/kernels/cuda.cuh"

#include "test/nvls/looped.cuh"

#include "collectives/gpu/kernel/multicast.cu"

HOST_KERNEL(chorale_multicast);
HOST_KERNEL(chorale_multicast_self_test);
