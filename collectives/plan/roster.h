/* The roster lists the ranks that a rank's plans can name: first all of them in order, then its
 * team at each level of the hierarchy.
 *
 * The topology alone fixes the hierarchy, and with it the order of every reduction. The first level
 * joins the ranks of each node; it is left out if there are several nodes of one rank each. While
 * n > 1 units remain, the next level cuts them into g = ceil(n / 8) groups of neighbours, and group
 * i has the units from i * n / g up to (i + 1) * n / g.
 *
 * At each level the first `owners` units of a group share the reducing, where `owners` is the size
 * of the level's smallest group. So a rank's team is one rank from each unit of its group: the one
 * that owns the same share as it does. */
#ifndef COLLECTIVES_PLAN_ROSTER_H
#define COLLECTIVES_PLAN_ROSTER_H

#include "bootstrap/topology.h"
#include "collectives/plan/plan.h"

#define FAN_IN 8

struct level {
    uint32_t owners;
    uint32_t first, count, self; /* the team; empty above a level where this rank owns nothing */
};

struct roster {
    uint32_t rank, size;
    uint32_t level_count;
    struct level levels[MAX_LEVELS];
    uint32_t entry_count;
    uint32_t *ranks; /* by entry */
};

chorale_status roster_build(const struct topology *topology, uint32_t rank, struct roster *roster);
void roster_free(struct roster *roster);

#endif
