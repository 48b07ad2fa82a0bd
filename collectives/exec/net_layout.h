/* The layout of network links, and how a plan is cut for them. Every rank computes the same values.
 *
 * A peer has a link of each kind that has been used, so its memory follows its traffic:
 *
 *   LINK_BASIC, LINK_SMALL_PLANS   Small transfers, and small collectives. Under 256 KiB for both.
 *   LINK_MEDIUM_TRANSFERS          Enough that a group can have one with every rank.
 *   LINK_EXCHANGES                 Gather, scatter and alltoall. All peers divide one budget.
 *   LINK_LARGE_TRANSFERS           Enough in flight for a fast NIC.
 *   LINK_HIERARCHY                 The same, for the few peers in a rank's teams. */
#ifndef COLLECTIVES_EXEC_NET_LAYOUT_H
#define COLLECTIVES_EXEC_NET_LAYOUT_H

#include "bootstrap/job/job.h"
#include "collectives/exec/transfers.h"
#include "collectives/plan/moves.h"
#include "transports/core/net.h"

struct net_layout {
    struct net_transfer_layout transfers;
    struct chorale_lane_set plan_lanes[LINK_KINDS][LANES_PAIR]; /* see shared_lane.h */
    struct net_box_needs boxes[LINK_KINDS];
    bool has_node_lanes; /* a slice then passes mapped lanes too, and must fit their slots */
};

void net_layout_derive(const struct job *job, uint32_t workers, struct net_layout *layout);

/* A transfer of up to this size is staged, even between registered buffers. */
uint64_t net_layout_held_bytes(const struct net_layout *layout);

/* The most that an alltoall should collect for one peer; see struct planner. */
uint64_t net_layout_combined_bytes(const struct net_layout *layout);

/* The most that a plan with even parts sends on one lane of a side that packs. */
static inline uint64_t net_lane_bytes(const struct plan *plan)
{
    return plan->packed_items * round_up(plan->part_bytes, PACKED_ALIGNMENT);
}

/* Adapts a tiling for mapped links to a job that has a network, and returns the kind of link. */
enum link_kind net_layout_tile(const struct net_layout *layout, const struct plan *plan,
                               struct tiling *tiling);

#endif
