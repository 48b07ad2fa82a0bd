#include "collectives/algorithms/planner.h"

#include <stdlib.h>

#include "lib/status.h"

static chorale_status add_planner(struct planner **planner)
{
    *planner = malloc(sizeof **planner);
    if (!*planner)
        return fail_memory("the rank table");
    **planner = (struct planner){.min_part_bytes = 1, .node_part_bytes = 1};
    return CHORALE_OK;
}

static chorale_status open_by_groups(const struct pcie_groups *groups, uint32_t size, uint32_t rank,
                                     struct planner *planner)
{
    uint64_t labels[MAX_GROUPED_RANKS];
    for (uint32_t each = 0; each < size; each++)
        labels[each] = each / groups->sizes[0];
    chorale_status status = partition_build(labels, size, &planner->groups);
    return status == CHORALE_OK
               ? rank_table_build_by_groups(&planner->groups, groups, rank, &planner->rank_table)
               : status;
}

chorale_status planner_open(const struct topology *topology, const struct pcie_groups *groups,
                            uint32_t rank, struct planner *planner)
{
    *planner = (struct planner){0};
    chorale_status status = rank_table_build(&topology->nodes, rank, &planner->rank_table);
    if (status == CHORALE_OK && topology_spans_fabric(topology)) {
        rank_table_map_all(&planner->rank_table);
        if ((status = add_planner(&planner->as_one_node)) == CHORALE_OK)
            status = rank_table_build(&topology->domains, rank, &planner->as_one_node->rank_table);
    }
    if (status == CHORALE_OK && groups && groups->levels &&
        (status = add_planner(&planner->by_groups)) == CHORALE_OK)
        status = open_by_groups(groups, topology->nodes.size, rank, planner->by_groups);
    return status;
}

static void close_own(struct planner *planner)
{
    rank_table_free(&planner->rank_table);
    partition_free(&planner->groups);
}

void planner_close(struct planner *planner)
{
    struct planner *others[] = {planner->as_one_node, planner->by_groups};
    for (size_t i = 0; i < LENGTH(others); i++) {
        if (others[i])
            close_own(others[i]);
        free(others[i]);
    }
    close_own(planner);
}
