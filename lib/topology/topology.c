#include "lib/topology/topology.h"

#include <stdlib.h>

#include "lib/hash_table.h"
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
    uint32_t *counts = built.start + 1; /* until they are summed */
    struct hash_table by_label = {0};   /* gives a group's count */
    for (uint32_t rank = 0; rank < size; rank++) {
        uint32_t *count = hash_table_find(&by_label, labels[rank]);
        if (!count && !hash_table_insert(&by_label, labels[rank], count = &counts[built.count++])) {
            hash_table_clear(&by_label, NULL, NULL);
            free(memory);
            return fail_memory("the topology");
        }
        built.group_of[rank] = (uint32_t)(count - counts);
        built.local_rank_of[rank] = (*count)++;
        built.largest = (uint32_t)max_u64(built.largest, *count);
    }
    hash_table_clear(&by_label, NULL, NULL);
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
