/* The roster lists the ranks that a rank's plans can name: first all of them in order, then its
 * team at each level of the hierarchy, then its bench. Where there are several levels, each team is
 * followed by one more entry for the rank itself.
 *
 * The topology alone fixes the hierarchy, and with it the order of every reduction. The first level
 * joins the ranks of each node; it is left out if there are several nodes of one rank each. While
 * n > 1 units remain, the next level cuts them into g = ceil(n / 8) groups of neighbours, and group
 * i has the units from i * n / g up to (i + 1) * n / g.
 *
 * At each level the first `owners` units of a group share the reducing, where `owners` is the size
 * of the level's smallest group. So a rank's team is one rank from each unit of its group: the one
 * that owns the same share as it does.
 *
 * A message with one part for each rank is dealt out by seats. Each rank that owns a share at every
 * level has the seat that the shares lead to. It heads a bench, with the ranks whose places match
 * its own modulo the owners; those sit in further rows of seats behind it. */
#ifndef COLLECTIVES_PLAN_RANK_TABLE_H
#define COLLECTIVES_PLAN_RANK_TABLE_H

#include <stdbool.h>

#include "collectives/plan/plan.h"
#include "lib/topology/topology.h"

#define FAN_IN 8

struct team {
    uint32_t first, count, self; /* entries, and this rank's place among them */
};

struct level {
    uint32_t units, groups, owners;
    struct team team; /* empty above a level where this rank owns nothing */
};

/* Where a rank is at each level. Above the top, all are in unit 0. */
struct position {
    uint32_t units[MAX_LEVELS + 1];
    uint32_t places[MAX_LEVELS]; /* of the unit in its group */
};

struct rank_table {
    const struct topology *topology;
    uint32_t rank, size;
    bool joins_nodes; /* at its first level */
    uint32_t level_count;
    struct level levels[MAX_LEVELS];
    struct position position;

    uint32_t parts_per_row, rows, seat;
    uint32_t *part_ranks; /* the rank in each, or NO_PART_RANK. NULL if rank r has seat r */
    struct team bench;

    uint32_t entry_count;
    uint32_t *ranks; /* by entry */
};

/* The topology must outlive the roster. Whatever it returns, the roster may be freed. */
chorale_status rank_table_build(const struct topology *topology, uint32_t rank,
                                struct rank_table *rank_table);
void rank_table_free(struct rank_table *rank_table);

void rank_table_locate(const struct rank_table *rank_table, uint32_t rank,
                       struct position *position);

#endif
