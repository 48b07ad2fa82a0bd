/* The head with which a call's packets to one peer begin; see packet.h. Each of its words is one
 * pair of packets. */
#ifndef COLLECTIVES_GPU_KERNEL_PACKET_HEAD_CUH
#define COLLECTIVES_GPU_KERNEL_PACKET_HEAD_CUH

#include <chorale/device/detail/packet.h>

#include "collectives/gpu/wait.cuh"

enum : uint32_t { count_pair, tag_pair, scale_pair, head_pairs = 4 };

__device__ __forceinline__ chorale_packet_pair pair_of(uint64_t word, uint32_t flag)
{
    return chorale_packet_make(make_uint2(word, word >> 32), flag);
}

__device__ __forceinline__ uint64_t word_of(chorale_packet_pair pair)
{
    uint2 payload = chorale_packet_payload(pair);
    return uint64_t{payload.y} << 32 | payload.x;
}

#endif
