/* The host's build of packets.cu. */
#include "test/kernels/cuda.cuh"

#include "test/nvls/looped.cuh"

#include "collectives/gpu/kernel/packets.cu"

#define HOST_KERNELS(ranks) \
    HOST_KERNEL(chorale_packet_sums_##ranks); \
    HOST_KERNEL(chorale_ragged_packet_sums_##ranks); \
    HOST_KERNEL(chorale_common_packets_##ranks); \
    HOST_KERNEL(chorale_packets_##ranks);

FOR_EACH_CAPACITY(HOST_KERNELS)
