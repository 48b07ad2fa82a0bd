/* A mesh is a channel to every rank, all on one range of memory. The cases about channels
 * use it. */
#ifndef TEST_RANKS_MESH_H
#define TEST_RANKS_MESH_H

#include <chorale_channel.h>

#include "test/ranks/cases.h"

/* The range starts with a semaphore for each rank. */
#define SEMAPHORES_BYTES (MAX_RANKS * sizeof(uint64_t))
#define POISON 0xa5

enum mesh_memory { MESH_SHARED, MESH_ORDINARY, MESH_SHARED_BUT_RANK_0 };

struct mesh {
    struct team *team;
    bool is_shared; /* this rank's memory is from chorale_mem_alloc() */
    char *memory;
    size_t bytes;
    chorale_channel *channels[MAX_RANKS];
};

static inline size_t semaphore_of(int rank)
{
    return (size_t)rank * sizeof(uint64_t);
}

/* The semaphores are 0, and the `data_bytes` after them are poisoned. */
void mesh_allocate(struct team *team, enum mesh_memory kind, size_t data_bytes, struct mesh *mesh);
void mesh_open(struct mesh *mesh, unsigned flags);

/* Collective. After a failure it ends the communicators, so that the memory can be freed. */
void mesh_close(struct mesh *mesh);

/* Writes bytes that depend on the seed and on their offset, and then one of poison. `memory` may be
 * on the device. */
void pattern_write(const struct team *team, char *memory, size_t bytes, int seed);

/* Checks what pattern_write() wrote, including the byte of poison. */
void pattern_expect(const struct team *team, const char *memory, size_t bytes, int seed);

/* ---- An alltoall. A rank has a part from each rank, and then a part for each. ---- */

/* More than all the slots of a relayed channel hold. */
#define LARGE_BYTES (MIB + 300 * KIB + 5)

/* The offset of a part. The parts have all sorts of alignment. */
static inline size_t part_of(int index)
{
    return SEMAPHORES_BYTES + 1 + (size_t)index * (LARGE_BYTES + 6);
}

size_t bytes_between(int from, int to, int round);
void parts_load(const struct mesh *mesh, int round);
void parts_expect(const struct mesh *mesh, int round);

#endif
