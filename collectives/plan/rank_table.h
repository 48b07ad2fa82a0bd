/* The rank table lists the ranks that one rank's plans can name: first all ranks in order, then its
 * team at each level of the hierarchy, then its leader group, then its counterparts. Where there
 * are several levels, each team is followed by one more entry for the rank itself.
 *
 * The topology alone fixes the hierarchy, and with it the order of every reduction. A level joins
 * units into groups, and those groups are the next level's units. The first level joins the ranks
 * of each node; it is left out if there are several nodes of one rank each. While n > 1 units
 * remain, the next level cuts them into g = ceil(n / 8) groups of neighbours, and group i has the
 * units from i * n / g up to (i + 1) * n / g.
 *
 * At each level the first `owners` units of a group divide the parts among themselves, where
 * `owners` is the size of the level's smallest group. A rank's team has one rank from each unit of
 * its group: the rank that holds the same parts as it does.
 *
 * A message with one part for each rank, as in allgather, is reordered by part index. A rank that
 * is an owner at every level is a leader, and its part index is that of the part it ends up owning.
 * Any other rank joins the group of the leader whose indices match its own modulo the owners. The
 * leaders' parts form the first row of part indices, and the groups' other members fill further
 * rows, in their leader's column.
 *
 * A rank's counterparts are the ranks with its local rank, one on every node. They are listed only
 * if there are several nodes, which all have the same number of ranks, and more than one. The part
 * indices then go on with a second list, of all ranks by node. Both lists start with the
 * rank's own node, so that the nodes do not all send to the same one first. */
#ifndef COLLECTIVES_PLAN_RANK_TABLE_H
#define COLLECTIVES_PLAN_RANK_TABLE_H

#include <stdbool.h>

#include "collectives/plan/plan.h"
#include "lib/topology/pcie_groups.h"

#define FAN_IN 8

struct team {
    uint32_t first, count, self; /* entries of the table, and this rank's index among them */
    bool spans_nodes;            /* a network lies between any two of its members */
};

struct level {
    uint32_t units, groups, owners;
    struct team team; /* empty above a level where this rank owns nothing */
};

/* Where a rank is at each level. Above the top, all are in unit 0. */
struct position {
    uint32_t units[MAX_LEVELS + 1];
    uint32_t indices[MAX_LEVELS]; /* of the unit in its group */
};

struct rank_table {
    const struct partition *nodes;
    uint32_t rank, size;
    bool joins_nodes; /* at its first level */
    uint32_t level_count;
    struct level levels[MAX_LEVELS];
    struct position position;

    uint32_t parts_per_row, rows, part_index;
    bool is_in_rank_order; /* rank r has part index r, and `part_ranks` leaves that list out */
    uint32_t first_part_by_node, part_rank_count;
    uint32_t *part_ranks; /* by part index, or NO_PART_RANK */
    struct team leader_group, counterparts;

    /* Only in a table by groups. The column has the rank with this one's index in every innermost
     * group. The chain is the one before this rank in its column, if any, and then its group. */
    const struct pcie_groups *groups;
    struct team column, chain;

    uint32_t entry_count;
    uint32_t *ranks; /* by entry */
};

/* The topology must outlive the table. The table may be freed even if this fails. */
chorale_status rank_table_build(const struct partition *nodes, uint32_t rank,
                                struct rank_table *table);

/* The same for one node, whose PCIe groups make the levels. `innermost` stands for the nodes. */
chorale_status rank_table_build_by_groups(const struct partition *innermost,
                                          const struct pcie_groups *groups, uint32_t rank,
                                          struct rank_table *table);

/* For a job with no network: no team packs its moves, and no alltoall is combined. */
void rank_table_map_all(struct rank_table *table);

void rank_table_free(struct rank_table *table);

/* All entries that name one peer share the links of entry number `peer`. Each entry that names this
 * rank has links of its own. */
static inline uint32_t rank_table_link_entry(const struct rank_table *table, uint32_t entry)
{
    uint32_t peer = table->ranks[entry];
    return peer == table->rank ? entry : peer;
}

static inline struct team rank_table_node_team(const struct rank_table *table)
{
    return table->joins_nodes ? table->levels[0].team : (struct team){table->rank, 1, 0, false};
}

void rank_table_locate(const struct rank_table *table, uint32_t rank, struct position *position);

#endif
