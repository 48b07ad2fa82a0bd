/* The host's build of packets.cu. */
#include "test/kernels/cuda.cuh"

#include "collectives/gpu/kernel/packets.cu"

HOST_KERNEL(chorale_packet_sums_2);
HOST_KERNEL(chorale_packet_sums_4);
HOST_KERNEL(chorale_packet_sums_8);
HOST_KERNEL(chorale_ragged_packet_sums_2);
HOST_KERNEL(chorale_ragged_packet_sums_4);
HOST_KERNEL(chorale_ragged_packet_sums_8);
HOST_KERNEL(chorale_common_packets_2);
HOST_KERNEL(chorale_common_packets_4);
HOST_KERNEL(chorale_common_packets_8);
HOST_KERNEL(chorale_packets_2);
HOST_KERNEL(chorale_packets_4);
HOST_KERNEL(chorale_packets_8);
