/* The state of the build with emulated links, which treats the mappings of peers on one GPU as if a
 * link lay between them. It is chosen by the environment:
 *
 *   LINKS_MAX_DELAY_NS    Remote stores are held back for up to so long, and so reordered.
 *   LINKS_WITHOUT_FENCES  With that, the fences of this source file, such as tile.h, do nothing.
 *   LINKS_MB_PER_S        Each rank sends at most so much, and receives at most so much.
 *   LINKS_LATENCY_NS      With that, the time that a store takes to reach a peer.
 *
 * It also stands in for fabric handles, so that nodes on one host can form one domain.
 *
 * A kernel tells a remote address by its value, since the state, the peers' arenas and their
 * buffers are all mapped within one reservation, at these offsets. */
#ifndef TEST_LINKS_STATE_H
#define TEST_LINKS_STATE_H

#include <stdint.h>

#define MAPPING_BYTES ((uint64_t)1 << 30)
#define MAPPINGS 256 /* of each kind */
#define ARENAS_OFFSET MAPPING_BYTES
#define BUFFERS_OFFSET (ARENAS_OFFSET + MAPPINGS * MAPPING_BYTES)
#define RESERVED_BYTES (BUFFERS_OFFSET + MAPPINGS * MAPPING_BYTES)

/* Where an arena has the clock of the link into its owner: in the padding of its first header. */
#define INGRESS_OFFSET 8

/* A link's clock says until when it is busy. */
#define TICKS_PER_NS 4

#define STATE_BLOCKS 128 /* further blocks share a state */
#define HELD_STORES 64

struct held_store {
    uint32_t lock, bytes;
    uint64_t address; /* 0 if there is none */
    uint64_t due_ns;
    uint64_t value[2];
};

struct block_links {
    struct held_store held[HELD_STORES]; /* by a hash of the address */
    uint64_t last_arrival_ns;
    uint64_t last_flag_ns[32]; /* by warp */
};

struct links_state {
    uint32_t max_delay_ns, file_without_fences;
    uint32_t mb_per_s, latency_ns;
    uint64_t egress;
    struct block_links blocks[STATE_BLOCKS];
};

#ifdef __CUDACC__
__host__ __device__ constexpr
#else
static inline
#endif
    uint32_t
    file_name_hash(const char *path)
{
    uint32_t hash = 0;
    for (; *path; path++)
        hash = *path == '/' ? 0 : hash * 31 + (uint32_t)*path;
    return hash;
}

#endif
