/* The way up the hierarchy and back down, which most algorithms share.
 *
 * Going up, each team hands every part to its owner, so a rank's share shrinks from level to level.
 * Coming down, owners give their shares to their teams. That moves the fewest bytes. With one shot
 * a team has a single owner, which takes fewer pieces and wins for small messages. Who owns a part
 * has no effect on the order of a reduction. */
#ifndef COLLECTIVES_ALGORITHMS_HIERARCHY_H
#define COLLECTIVES_ALGORITHMS_HIERARCHY_H

#include "collectives/algorithms/algorithms.h"

struct hierarchy {
    const struct rank_table *rank_table;
    struct plan *plan;
    uint32_t levels;
    uint32_t height; /* how many levels this rank owns a share at */
    struct side owners[MAX_LEVELS];
    struct part_range
        shares[MAX_LEVELS + 1]; /* what this rank brings to each level, up to its height */

    struct position root;
    uint32_t distance; /* the lowest level at which this rank is in the root's unit */
};

/* These three choose the owners, and cut the plan's message to suit. */
void hierarchy_start(const struct rank_table *rank_table, bool one_shot, struct plan *plan,
                     struct hierarchy *hierarchy);
void hierarchy_start_seated(const struct rank_table *rank_table, struct plan *plan,
                            struct hierarchy *hierarchy);
void hierarchy_start_rooted(const struct rank_table *rank_table, bool one_shot, bool root_gives,
                            uint32_t root, struct plan *plan, struct hierarchy *hierarchy);

static inline struct team hierarchy_team(const struct hierarchy *hierarchy, uint32_t level)
{
    return hierarchy->rank_table->levels[level].team;
}

/* A rank's own data is in the user's buffer at the first level, and in a lane above it. */
static inline enum self_mode hierarchy_self_mode(uint32_t level)
{
    return level ? SELF_LANE : SELF_BUFFER;
}

/* The member of this rank's team that is in the root's unit. */
struct side hierarchy_rootward(const struct hierarchy *hierarchy, uint32_t level,
                               enum lane_class lane_class);

/* The steps that these return lack their `to` side. */
struct step hierarchy_reduce(const struct hierarchy *hierarchy, chorale_type type, uint32_t level,
                             enum self_mode own);
struct step hierarchy_collect(const struct hierarchy *hierarchy, uint32_t level);

/* Adds a step that hands what `step` takes to the owners at `level`. */
void hierarchy_hand_over(const struct hierarchy *hierarchy, struct step step, uint32_t level);

/* Reduces through the lowest `levels`. If this rank owns a share at all of them, the result is the
 * step that yields it. */
struct step hierarchy_up(const struct hierarchy *hierarchy, chorale_type type, uint32_t levels);

/* From there, brings every share to the buffers of all ranks. `step` is as hierarchy_up() gives it.
 */
void hierarchy_down(const struct hierarchy *hierarchy, struct step step, uint32_t levels);

#endif
