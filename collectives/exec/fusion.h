/* Chooses which of a group's collectives share one launch on GPU ranks. Those are small ones in a
 * row, each of which would by itself go as packets in a single hop or as a split allreduce, and
 * whose buffers are independent. Ranks need not choose alike; see collectives/gpu/kernel/fused.cu.
 */
#ifndef COLLECTIVES_EXEC_FUSION_H
#define COLLECTIVES_EXEC_FUSION_H

#include "collectives/exec/executor.h"
#include "collectives/plan/single_hop.h"

struct fusion_member {
    struct single_hop hop;
    uint32_t share_bytes; /* if not 0, each rank reduces so much, and a second hop collects it */
    uint16_t own_workers; /* this and the next are of the call by itself */
    bool splits_alone;
};

struct fusion {
    uint32_t count, workers;
    struct fusion_member members[MAX_FUSED_CALLS];
};

/* The rows of packets that go to one peer in a hop. */
static inline uint16_t fusion_rows(const struct fusion_member *member, bool splits)
{
    return (uint16_t)divide_up(splits ? member->share_bytes : member->hop.part_bytes,
                               CHORALE_PACKET_ROW_BYTES);
}

/* Fuses some of the first calls. Returns false if the first runs by itself. */
bool fusion_find(struct exec_context *ctx, const struct call *calls, uint32_t count,
                 struct fusion *fusion);

double fusion_estimate_us(const struct exec_context *ctx, const struct fusion *fusion);

#endif
