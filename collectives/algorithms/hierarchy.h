/* The way up the hierarchy and back down, which most algorithms share.
 *
 * Going up, each team hands every part to its owner, so a rank's share shrinks from level to level.
 * Coming down, owners give their shares to their teams. That moves the fewest bytes. With one shot
 * a team has a single owner, which takes fewer pieces and wins for small messages. Who owns a part
 * has no effect on the order of a reduction. */
#ifndef COLLECTIVES_ALGORITHMS_HIERARCHY_H
#define COLLECTIVES_ALGORITHMS_HIERARCHY_H

#include "collectives/algorithms/algorithms.h"

struct climb {
    const struct roster *roster;
    struct plan *plan;
    uint32_t levels;
    uint32_t height; /* how many levels this rank owns a share at */
    struct side owners[MAX_LEVELS];
    struct share shares[MAX_LEVELS + 1]; /* what this rank brings to each level, up to its height */

    struct position root;
    uint32_t distance; /* the lowest level at which this rank is in the root's unit */
};

/* These three choose the owners, and cut the plan's message to suit. */
void climb_start(const struct roster *roster, bool one_shot, struct plan *plan,
                 struct climb *climb);
void climb_start_seated(const struct roster *roster, struct plan *plan, struct climb *climb);
void climb_start_rooted(const struct roster *roster, bool one_shot, bool root_gives, uint32_t root,
                        struct plan *plan, struct climb *climb);

static inline struct team climb_team(const struct climb *climb, uint32_t level)
{
    return climb->roster->levels[level].team;
}

/* A rank's own data is in the user's buffer at the first level, and in a lane above it. */
static inline enum own climb_own(uint32_t level)
{
    return level ? OWN_LANE : OWN_BUFFER;
}

/* The member of this rank's team that is in the root's unit. */
struct side climb_rootward(const struct climb *climb, uint32_t level, enum channel channel);

/* The steps that these return lack their `to` side. */
struct step climb_fold(const struct climb *climb, chorale_type type, uint32_t level, enum own own);
struct step climb_collect(const struct climb *climb, uint32_t level);

/* Adds a step that hands what `step` takes to the owners at `level`. */
void climb_hand_over(const struct climb *climb, struct step step, uint32_t level);

/* Reduces through the lowest `levels`. If this rank owns a share at all of them, the result is the
 * step that yields it. */
struct step climb_up(const struct climb *climb, chorale_type type, uint32_t levels);

/* From there, brings every share to the buffers of all ranks. `step` is as climb_up() gives it. */
void climb_down(const struct climb *climb, struct step step, uint32_t levels);

#endif
