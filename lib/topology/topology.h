/* How a job's ranks are grouped.
 *
 * A node is the public grouping: CHORALE_NODE, a rank's node rank, and the first level of a
 * reduction. So it fixes the bits of a result. A domain is the ranks that may map each other's
 * memory, and so only chooses transports. A domain is a node, unless one NVLink fabric joins all
 * ranks of the job, which then form one domain. */
#ifndef LIB_TOPOLOGY_TOPOLOGY_H
#define LIB_TOPOLOGY_TOPOLOGY_H

#include <chorale.h>
#include <stdbool.h>
#include <stdint.h>

#include "lib/topology/place.h"

/* The ranks, divided into groups that are numbered in the order of their lowest rank. */
struct partition {
    uint32_t size, count;
    uint32_t largest;        /* group, in ranks */
    uint32_t *group_of;      /* by rank */
    uint32_t *local_rank_of; /* by rank: its number in its group */
    uint32_t *start;         /* group g has ranks[start[g]] up to ranks[start[g + 1]] */
    uint32_t *ranks;
};

struct topology {
    struct partition nodes, domains;
    struct place *places; /* of each rank's GPU, or NULL for CPU ranks */
};

/* CPU ranks of a node count as being on one device. */
struct path topology_path(const struct topology *topology, uint32_t a, uint32_t b);

static inline bool topology_spans_fabric(const struct topology *topology)
{
    return topology->domains.count < topology->nodes.count;
}

/* Makes each node a domain, or else all ranks one. */
chorale_status topology_set_domains(struct topology *topology, bool are_all_one);
void topology_free(struct topology *topology);

/* Ranks with equal labels share a group. */
chorale_status partition_build(const uint64_t *labels, uint32_t size, struct partition *partition);
void partition_free(struct partition *partition);

/* Whether there are several groups, all of one size, and that is more than one rank. */
static inline bool partition_is_grid(const struct partition *partition)
{
    return partition->count > 1 && partition->largest > 1 &&
           (uint64_t)partition->count * partition->largest == partition->size;
}

static inline uint32_t partition_group_size(const struct partition *partition, uint32_t group)
{
    return partition->start[group + 1] - partition->start[group];
}

static inline uint32_t partition_rank_at(const struct partition *partition, uint32_t group,
                                         uint32_t local_rank)
{
    return partition->ranks[partition->start[group] + local_rank];
}

#endif
