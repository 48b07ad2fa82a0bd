/* The host's build of multicast.cu, for the switch of test/driver/switch.h. */
#include "test/kernels/cuda.cuh"

extern "C" {
#include "test/driver/switch.h"
}

#define FIND_COPY switch_find_copy
#include "test/nvls/looped.cuh"

#include "collectives/gpu/kernel/multicast.h"
#undef MULTICAST_THREADS
#define MULTICAST_THREADS SWITCH_MULTICAST_THREADS

#include "collectives/gpu/kernel/multicast.cu"

HOST_KERNEL(chorale_multicast);
HOST_KERNEL(chorale_multicast_self_test);
