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

struct path topology_path(const struct topology *topology, uint32_t a, uint32_t b)
{
    if (topology->domains.group_of[a] != topology->domains.group_of[b])
        return (struct path){.kind = PATH_NETWORK};
    return topology->places ? path_between(&topology->places[a], &topology->places[b])
                            : (struct path){.kind = PATH_SAME_DEVICE};
}

chorale_status topology_set_domains(struct topology *topology, bool are_all_one)
{
    const struct partition *nodes = &topology->nodes;
    uint64_t *labels = calloc(nodes->size, sizeof *labels);
    if (!labels)
        return fail_memory("the topology");
    for (uint32_t rank = 0; !are_all_one && rank < nodes->size; rank++)
        labels[rank] = nodes->group_of[rank];
    partition_free(&topology->domains);
    chorale_status status = partition_build(labels, nodes->size, &topology->domains);
    free(labels);
    return status;
}

void topology_free(struct topology *topology)
{
    partition_free(&topology->nodes);
    partition_free(&topology->domains);
    free(topology->places);
}
