#include "lib/topology/topology.h"

#include <stdlib.h>

#include "lib/status.h"

chorale_status partition_build(const uint64_t *labels, uint32_t size, struct partition *partition)
{
    uint32_t *memory = calloc(4 * (size_t)size + 1, sizeof *memory);
    if (!memory)
        return fail_memory("the topology");
    struct partition built = {.size = size,
                              .group_of = memory,
                              .local_rank_of = memory + size,
                              .ranks = memory + 2 * (size_t)size,
                              .start = memory + 3 * (size_t)size};
    /* Until the end, these two hold each group's lowest rank and its rank count. */
    uint32_t *lowest = built.ranks, *counts = built.start + 1;
    for (uint32_t rank = 0; rank < size; rank++) {
        uint32_t group = 0;
        while (group < built.count && labels[lowest[group]] != labels[rank])
            group++;
        if (group == built.count)
            lowest[built.count++] = rank;
        built.group_of[rank] = group;
        built.local_rank_of[rank] = counts[group]++;
        built.largest = (uint32_t)max_u64(built.largest, counts[group]);
    }
    for (uint32_t group = 0; group < built.count; group++)
        built.start[group + 1] += built.start[group];
    for (uint32_t rank = 0; rank < size; rank++)
        built.ranks[built.start[built.group_of[rank]] + built.local_rank_of[rank]] = rank;
    *partition = built;
    return CHORALE_OK;
}

void partition_free(struct partition *partition)
{
    free(partition->group_of);
    *partition = (struct partition){0};
}
