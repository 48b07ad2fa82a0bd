/* Chooses which of a group's collectives share one launch on GPU ranks. Those are small ones in a
 * row, each of which would by itself go as packets in a single hop, and whose buffers are
 * independent. Ranks need not choose alike; see collectives/gpu/kernel/fused.cu. */
#ifndef COLLECTIVES_EXEC_FUSION_H
#define COLLECTIVES_EXEC_FUSION_H

#include "collectives/exec/executor.h"
#include "collectives/plan/single_hop.h"

struct fusion {
    uint32_t count;
    uint32_t workers;
    bool splits; /* the reductions that all ranks receive are shared out, at the cost of a hop */
    struct single_hop hops[MAX_FUSED_CALLS];
    uint16_t own_workers[MAX_FUSED_CALLS];    /* of each call by itself */
    uint16_t first_rows[MAX_FUSED_CALLS + 1]; /* of packets, with the parts laid end to end */
};

/* Fuses some of the first calls. Returns false if the first runs by itself. */
bool fusion_find(struct exec_context *ctx, const struct call *calls, uint32_t count,
                 struct fusion *fusion);

double fusion_estimate_us(const struct exec_context *ctx, const struct fusion *fusion);

#endif
