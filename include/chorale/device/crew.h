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

/* Copies between a user's buffer and a slot. */
CHORALE_INLINE void chorale_crew_copy(struct chorale_crew crew, char *buffer, char *slot,
                                      uint32_t bytes, bool to_slot)
{
#ifdef __CUDACC__
    constexpr int vectors = 8;
    chorale::place user = {buffer, chorale::ptx::cache_policy(true)};
    chorale::place staging = {slot, chorale::ptx::cache_policy(false)};
    chorale::place from = to_slot ? user : staging, to = to_slot ? staging : user;
    uint32_t first = crew.member * chorale::vector_bytes,
             stride = crew.size * chorale::vector_bytes;
    uint32_t plain_bytes = chorale::is_aligned(buffer, chorale::vector_bytes)
                               ? bytes - bytes % chorale::vector_bytes
                               : 0;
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
    memcpy(to_slot ? slot : buffer, to_slot ? buffer : slot, bytes);
#endif
}

#endif
