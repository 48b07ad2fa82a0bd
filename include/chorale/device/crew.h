/* A crew is the threads that move a tile together: some warps of a block, or one host thread. All
 * of them make each call, with the same arguments. */
#ifndef CHORALE_DEVICE_CREW_H
#define CHORALE_DEVICE_CREW_H

#include "semaphore.h"

#ifdef __CUDACC__
#include "vector.cuh"
#else
#include <string.h>
#endif

struct chorale_crew {
    uint32_t member, size;
    uint32_t barrier; /* on a GPU: from 1 to 15, and its own within the block */
};

CHORALE_INLINE bool chorale_crew_leads(struct chorale_crew crew)
{
    return crew.member == 0;
}

/* A barrier. Returns whether any member voted true. */
CHORALE_INLINE bool chorale_crew_any(struct chorale_crew crew, bool vote)
{
#ifdef __CUDACC__
    return chorale::ptx::barrier_any(crew.barrier, crew.size, vote);
#else
    (void)crew;
    return vote;
#endif
}

CHORALE_INLINE void chorale_crew_sync(struct chorale_crew crew)
{
    chorale_crew_any(crew, false);
}

/* One end of a copy. A user's buffer is touched once, while a slot should stay in the cache. */
struct chorale_end {
    char *address;
    bool is_slot;
};

CHORALE_INLINE void chorale_crew_copy(struct chorale_crew crew, struct chorale_end source,
                                      struct chorale_end sink, uint32_t bytes)
{
#ifdef __CUDACC__
    constexpr int vectors = 8;
    chorale::place from = {source.address, chorale::ptx::cache_policy(!source.is_slot)};
    chorale::place to = {sink.address, chorale::ptx::cache_policy(!sink.is_slot)};
    uint32_t first = crew.member * chorale::vector_bytes,
             stride = crew.size * chorale::vector_bytes;
    bool is_aligned = chorale::is_aligned(from.address, chorale::vector_bytes) &&
                      chorale::is_aligned(to.address, chorale::vector_bytes);
    uint32_t plain_bytes = is_aligned ? bytes - bytes % chorale::vector_bytes : 0;
    for (uint32_t at = first; at < plain_bytes; at += vectors * stride) {
        chorale::share<vectors> share = {at, stride, plain_bytes};
        uint4 values[vectors];
        share.load(from, values);
        share.store(to, values);
    }
    for (uint32_t at = plain_bytes + first; at < bytes; at += stride) {
        chorale::ragged_share share = {at, bytes};
        uint4 values[1];
        share.load(from, values);
        share.store(to, values);
    }
#else
    (void)crew;
    memcpy(sink.address, source.address, bytes);
#endif
}

#endif
