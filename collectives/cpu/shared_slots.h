/* Shared slots are memory of one rank that the others of its node can read. A piece that goes to
 * them all is written there once, and each lane's header points to it.
 *
 * There are `depth` shared slots for each lane class, used in turn. Every use also takes a piece in
 * every lane of the class. So S1 of those lanes (see lane.h) shows that all peers have drained the
 * use `depth` before, and a shared slot needs no semaphore of its own. */
#ifndef COLLECTIVES_CPU_SHARED_SLOTS_H
#define COLLECTIVES_CPU_SHARED_SLOTS_H

#include "collectives/cpu/spare_slots.h"
#include "collectives/cpu/store_policy.h"
#include "collectives/exec/executor.h"

/* In a slot header, shared slots are numbered after the spare slots. */
#define FIRST_SHARED_SLOT (FIRST_SPARE_SLOT + 2 * MAX_SPARE_SLOTS)

struct shared_slots {
    uint32_t uses[LANES_PAIR]; /* by lane class */
    struct store_policy store_policy;
};

/* Whether a side sends each piece to the whole node, and all its ranks can read the shared slots.
 */
static inline bool shared_slots_apply(const struct exec_context *ctx, const struct side *to)
{
    const struct team *node = &ctx->planner.rank_table.levels[0].team;
    return ctx->layout.has_shared_slots && ctx->links.domains_are_mapped && !to->routing &&
           !to->gap && to->first == node->first && to->count == node->count;
}

static inline uint32_t shared_slots_next(const struct shared_slots *slots,
                                         const struct inbox_layout *layout, uint32_t lane_class)
{
    uint32_t depth = layout->lanes[lane_class].depth;
    return FIRST_SHARED_SLOT + lane_class * depth + (slots->uses[lane_class] & (depth - 1));
}

static inline size_t shared_slot_offset(const struct inbox_layout *layout, uint32_t slot)
{
    return (size_t)(slot - FIRST_SHARED_SLOT) * layout->lanes[LANES_UP].slot_bytes;
}

#endif
