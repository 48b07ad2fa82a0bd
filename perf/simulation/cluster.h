/* A made-up job of equal nodes, with the layout, plans and tilings that the library gives it. It
 * takes its settings from the environment, as a real job does. Failures end the program. */
#ifndef PERF_SIMULATION_CLUSTER_H
#define PERF_SIMULATION_CLUSTER_H

#include "collectives/exec/inbox_layout.h"

struct cluster_shape {
    uint32_t nodes, node_ranks;
    bool on_gpu;
};

struct cluster {
    struct cluster_shape shape;
    struct job job;
    struct inbox_layout layout;
};

/* One rank's part in one call. */
struct rank_call {
    const struct cluster *cluster;
    uint32_t rank;
    struct planner planner;
    struct plan plan;
    struct tiling tiling;
    enum link_kind kind;
};

/* Zeroed memory. */
void *allocate_or_exit(size_t count, size_t bytes);

void cluster_open(struct cluster_shape shape, struct cluster *cluster);
void cluster_close(struct cluster *cluster);

static inline bool cluster_shares_node(const struct cluster *cluster, uint32_t a, uint32_t b)
{
    return cluster->job.topology.nodes.group_of[a] == cluster->job.topology.nodes.group_of[b];
}

/* The call is on floats and out of place. `bytes` is its larger buffer, as in chorale-perf. */
void rank_call_open(const struct cluster *cluster, uint32_t rank, enum collective collective,
                    uint64_t bytes, struct rank_call *call);
void rank_call_close(struct rank_call *call);

#endif
