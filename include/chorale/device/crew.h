/* A crew is the threads that move a tile together: one thread, or whole warps of a block. All
 * of them make each call, with the same arguments. */
#ifndef CHORALE_DEVICE_CREW_H
#define CHORALE_DEVICE_CREW_H

#include "detail/semaphore.h"

#ifdef __CUDACC__
#include "detail/vector.cuh"
#else
#include <string.h>
#endif

struct chorale_crew {
    uint32_t member, size;
    uint32_t barrier; /* 0 for a thread, a warp or a block; else from 1 to 15, and its own */
};

#ifdef __CUDACC__
namespace chorale
{

__device__ __forceinline__ chorale_crew this_thread()
{
    return {0, 1, 0};
}

/* These two need a block of whole warps. */
__device__ __forceinline__ chorale_crew this_block()
{
    return {threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z),
            blockDim.x * blockDim.y * blockDim.z, 0};
}

__device__ __forceinline__ chorale_crew this_warp()
{
    return {this_block().member % 32, 32, 0};
}

} // namespace chorale
#endif

CHORALE_INLINE bool chorale_crew_leads(struct chorale_crew crew)
{
    return crew.member == 0;
}

/* A barrier. Returns whether any member voted true. */
CHORALE_INLINE bool chorale_crew_any(struct chorale_crew crew, bool vote)
{
#ifdef __CUDACC__
    if (crew.barrier || crew.size > 32)
        return chorale::ptx::barrier_any(crew.barrier, crew.size, vote);
    if (crew.size == 1)
        return vote;
    __syncwarp();
    return __any_sync(0xffffffffu, vote);
#else
    (void)crew;
    return vote;
#endif
}

CHORALE_INLINE void chorale_crew_sync(struct chorale_crew crew)
{
    chorale_crew_any(crew, false);
}

/* The source or sink of a copy. A user's buffer is touched once, while a slot should stay in the
 * cache. */
struct chorale_end {
    char *address;
    bool is_slot;
};

CHORALE_INLINE void chorale_crew_copy(struct chorale_crew crew, struct chorale_end source,
                                      struct chorale_end sink, uint32_t bytes)
{
#ifdef __CUDACC__
    chorale::place from = {source.address, chorale::ptx::cache_policy(!source.is_slot)};
    chorale::place to = {sink.address, chorale::ptx::cache_policy(!sink.is_slot)};
    uint32_t bits = chorale::low_bits(from.address) | chorale::low_bits(to.address);
    auto move = [&](auto share) {
        typename decltype(share)::packed values;
        share.finish_load(share.load(from, values), values);
        share.store(to, values);
    };
    if (!crew.barrier && crew.size == 1)
        chorale::cover_copy<1>(0, 1, bytes, bits, move);
    else
        chorale::cover_copy(crew.member, crew.size, bytes, bits, move);
#else
    (void)crew;
    memcpy(sink.address, source.address, bytes);
#endif
}

#endif
