/* Which ranks share a node. Nodes are numbered in the order of their lowest rank. */
#ifndef LIB_TOPOLOGY_TOPOLOGY_H
#define LIB_TOPOLOGY_TOPOLOGY_H

#include <chorale.h>
#include <stdint.h>

struct topology {
    uint32_t size, node_count;
    uint32_t largest_node;  /* in ranks */
    uint32_t *node_of;      /* by rank */
    uint32_t *node_rank_of; /* by rank: its number on its node */
    uint32_t *node_start;   /* node n has ranks[node_start[n]] up to ranks[node_start[n + 1]] */
    uint32_t *ranks;
};

/* Ranks with equal labels share a node. */
chorale_status topology_build(const uint64_t *labels, uint32_t size, struct topology *topology);
void topology_free(struct topology *topology);

static inline uint32_t topology_node_size(const struct topology *topology, uint32_t node)
{
    return topology->node_start[node + 1] - topology->node_start[node];
}

static inline uint32_t topology_rank_at(const struct topology *topology, uint32_t node,
                                        uint32_t place)
{
    return topology->ranks[topology->node_start[node] + place];
}

#endif
