/* One thread's part in the reductions of collectives/plan/elementwise.h. */
#ifndef COLLECTIVES_GPU_ELEMENTWISE_CUH
#define COLLECTIVES_GPU_ELEMENTWISE_CUH

#include "collectives/plan/elementwise.h"

/* It holds whole elements of every type. */
constexpr uint32_t elementwise_bytes = sizeof(uint4);

static __device__ __forceinline__ bool is_whole_vector(const char *address, uint32_t bytes)
{
    return bytes >= elementwise_bytes &&
           reinterpret_cast<uintptr_t>(address) % elementwise_bytes == 0;
}

/* Reduces the first `elementwise_bytes` of `bytes`, at `offset` in each source and sink. */
template <typename Source, typename Sink>
__device__ __forceinline__ void reduce_elementwise(uint32_t type, uint32_t op, uint32_t sources,
                                                   Source source, uint32_t sinks, Sink sink,
                                                   uint32_t offset, uint32_t bytes)
{
    const uint32_t partial_bytes = bytes < elementwise_bytes ? bytes : elementwise_bytes;
    uint4 total = {};
#pragma unroll 1
    for (uint32_t i = 0; i < sources; i++) {
        const char *from = source(i) + offset;
        uint4 next = {}, partial = {};
        if (is_whole_vector(from, bytes)) {
            next = *reinterpret_cast<const uint4 *>(from);
        } else {
            memcpy(&partial, from, partial_bytes);
            next = partial;
        }
        if (i)
            elementwise_combine(type, op, reinterpret_cast<const char *>(&total),
                                reinterpret_cast<const char *>(&next),
                                reinterpret_cast<char *>(&next), elementwise_bytes);
        total = next;
    }
#pragma unroll 1
    for (uint32_t i = 0; i < sinks; i++) {
        char *to = sink(i) + offset;
        if (is_whole_vector(to, bytes)) {
            *reinterpret_cast<uint4 *>(to) = total;
        } else {
            const uint4 partial = total;
            memcpy(to, &partial, partial_bytes);
        }
    }
}

#endif
