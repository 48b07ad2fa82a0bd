#include "lib/topology/topology.h"

#include <stdlib.h>

#include "lib/status.h"

chorale_status topology_build(const uint64_t *labels, uint32_t size, struct topology *topology)
{
    uint32_t *memory = calloc(4 * (size_t)size + 1, sizeof *memory);
    if (!memory)
        return fail_memory("the topology");
    struct topology built = {.size = size,
                             .node_of = memory,
                             .node_rank_of = memory + size,
                             .ranks = memory + 2 * (size_t)size,
                             .node_start = memory + 3 * (size_t)size};
    /* Until the end, these two hold each node's lowest rank and its rank count. */
    uint32_t *lowest = built.ranks, *counts = built.node_start + 1;
    for (uint32_t rank = 0; rank < size; rank++) {
        uint32_t node = 0;
        while (node < built.node_count && labels[lowest[node]] != labels[rank])
            node++;
        if (node == built.node_count)
            lowest[built.node_count++] = rank;
        built.node_of[rank] = node;
        built.node_rank_of[rank] = counts[node]++;
        built.largest_node = (uint32_t)max_u64(built.largest_node, counts[node]);
    }
    for (uint32_t node = 0; node < built.node_count; node++)
        built.node_start[node + 1] += built.node_start[node];
    for (uint32_t rank = 0; rank < size; rank++)
        built.ranks[built.node_start[built.node_of[rank]] + built.node_rank_of[rank]] = rank;
    *topology = built;
    return CHORALE_OK;
}

void topology_free(struct topology *topology)
{
    free(topology->node_of);
    *topology = (struct topology){0};
}
