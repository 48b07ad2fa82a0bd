/* Builds the steps that go up and down the hierarchy of rank_table.h. Most algorithms use them.
 *
 * Going up, each team sends every part to the member that owns it, so a rank holds fewer parts at
 * each level: a reduce-scatter. Coming down, owners send their parts to their teams: an allgather.
 * That moves the fewest bytes. A small message has fewer owners, which takes fewer pieces, and in
 * the one-shot form a team has a single one. Who owns a part has no effect on the order of a
 * reduction. */
#ifndef COLLECTIVES_ALGORITHMS_HIERARCHY_H
#define COLLECTIVES_ALGORITHMS_HIERARCHY_H

#include "collectives/algorithms/algorithms.h"

struct hierarchy {
    const struct rank_table *table;
    struct plan *plan;
    uint32_t levels;
    uint32_t height;       /* the number of levels at which this rank is an owner */
    uint32_t split_levels; /* above these, every owner holds all of its team's parts */
    struct side owners[MAX_LEVELS];
    struct part_range parts[MAX_LEVELS + 1]; /* that this rank brings to each level */

    /* Only for a collective with a root. */
    struct position root;
    uint32_t distance; /* the lowest level at which this rank is in the root's unit */
};

/* These choose the owners, and cut the plan's message to suit. Only the first leaves levels
 * unsplit. The second is for a message that has a part for each rank. */
void hierarchy_start(const struct planner *planner, const struct call *call, struct plan *plan,
                     struct hierarchy *hierarchy);
void hierarchy_start_by_rank(const struct rank_table *table, struct plan *plan,
                             struct hierarchy *hierarchy);
void hierarchy_start_rooted(const struct planner *planner, const struct call *call,
                            struct plan *plan, struct hierarchy *hierarchy);

static inline struct team hierarchy_team(const struct hierarchy *hierarchy, uint32_t level)
{
    return hierarchy->table->levels[level].team;
}

/* A rank's own data is in the user's buffer at the first level, and in a lane above it. */
static inline enum self_mode hierarchy_self_mode(uint32_t level)
{
    return level ? SELF_LANE : SELF_BUFFER;
}

/* Whether the node has several ranks, and they all own even parts. */
static inline bool hierarchy_node_is_symmetric(const struct hierarchy *hierarchy)
{
    uint32_t ranks = rank_table_node_team(hierarchy->table).count;
    return ranks > 1 && hierarchy->split_levels && hierarchy->owners[0].count == ranks &&
           !hierarchy->plan->extent_count;
}

/* The member of this rank's team that is in the root's unit. */
struct side hierarchy_toward_root(const struct hierarchy *hierarchy, uint32_t level,
                                  enum lane_class lane_class);

/* The side for data that goes to the owners at a level, or comes from them. */
struct side hierarchy_owners(const struct hierarchy *hierarchy, uint32_t level,
                             enum lane_class lane_class);

/* These return a step without its `to` side. The first reduces from the team, and the second copies
 * each part from its owner. */
struct step hierarchy_reduce(const struct hierarchy *hierarchy, chorale_type type, uint32_t level,
                             enum self_mode self_mode);
struct step hierarchy_from_owners(const struct hierarchy *hierarchy, uint32_t level);

/* Adds a step that sends from the source of `step` to the owners at `level`. */
void hierarchy_send_to_owners(const struct hierarchy *hierarchy, struct step step, uint32_t level);

/* Adds the steps that reduce through the lowest `levels`. If this rank is an owner at all of them,
 * returns the last reduction, without its `to` side. */
struct step hierarchy_up(const struct hierarchy *hierarchy, chorale_type type, uint32_t levels);

/* Adds the steps that bring every part down through `levels`, to the buffers of all ranks. `step`
 * is as hierarchy_up() returns it. */
void hierarchy_down(const struct hierarchy *hierarchy, struct step step, uint32_t levels);

#endif
