#include "collectives/algorithms/hierarchy.h"

#include <chorale/device/detail/tile.h>

#include "lib/names.h"

/* The climb is filled by hand: zeroing all of it would slow small calls. */
static void begin(const struct roster *roster, bool one_shot, struct plan *plan,
                  struct climb *climb)
{
    climb->roster = roster;
    climb->plan = plan;
    climb->levels = roster->level_count;
    for (uint32_t l = 0; l < climb->levels; l++) {
        climb->owners[l] = side_of_each(climb_team(climb, l), CHANNEL_UP, OWN_NOTHING);
        climb->owners[l].count = one_shot ? 1 : roster->levels[l].owners;
    }
}

static void divide(struct climb *climb, uint32_t parts)
{
    struct share share = {0, 1, parts};
    for (climb->height = 0;; climb->height++) {
        const struct side *owners = &climb->owners[climb->height];
        climb->shares[climb->height] = share;
        if (climb->height == climb->levels || owners->self >= owners->count)
            return;
        share.first_part += owners->self * share.part_stride;
        share.part_stride *= owners->count;
        share.items /= owners->count;
    }
}

static void cut_evenly(struct climb *climb)
{
    uint32_t parts = 1;
    for (uint32_t l = 0; l < climb->levels; l++)
        parts *= climb->owners[l].count;
    climb->plan->part_bytes = chorale_tile_stride(climb->plan->message_bytes, parts);
    divide(climb, parts);
}

void climb_start(const struct roster *roster, bool one_shot, struct plan *plan, struct climb *climb)
{
    begin(roster, one_shot, plan, climb);
    cut_evenly(climb);
}

void climb_start_seated(const struct roster *roster, struct plan *plan, struct climb *climb)
{
    begin(roster, false, plan, climb);
    divide(climb, roster->rows * roster->row_seats);
    plan->is_seated = roster->seats != NULL;
    plan->is_symmetric = climb->levels == 1;
}

/* A single owner is the one on the root's way, if that can own. At the top, the root's unit has the
 * whole message to give or to take, which fills its links; so it owns everything or nothing. */
void climb_start_rooted(const struct roster *roster, bool one_shot, bool root_gives, uint32_t root,
                        struct plan *plan, struct climb *climb)
{
    begin(roster, one_shot, plan, climb);
    roster_locate(roster, root, &climb->root);
    for (climb->distance = 0;
         climb->root.units[climb->distance] != roster->position.units[climb->distance];)
        climb->distance++;
    for (uint32_t l = 0; l < climb->levels; l++) {
        struct side *owners = &climb->owners[l];
        uint32_t place = climb->root.places[l];
        bool is_top = l + 1 == climb->levels;
        bool gives_across = root_gives && climb->levels > 1 && (l > 0 || !roster->joins_nodes);
        if (one_shot || (is_top && owners->count <= 2 && !gives_across))
            *owners = side_of_one(climb_team(climb, l), place % roster->levels[l].owners,
                                  CHANNEL_UP, OWN_NOTHING);
        else if ((is_top || gives_across) && place < owners->count)
            side_leave_out(owners, place);
    }
    cut_evenly(climb);
}

static struct side owner_side(const struct climb *climb, uint32_t level, enum channel channel)
{
    struct side side = climb->owners[level];
    side.channel = channel;
    side.own = level ? OWN_LANE : OWN_NOTHING;
    return side;
}

struct side climb_rootward(const struct climb *climb, uint32_t level, enum channel channel)
{
    return side_of_one(climb_team(climb, level), climb->root.places[level], channel,
                       climb_own(level));
}

struct step climb_fold(const struct climb *climb, chorale_type type, uint32_t level, enum own own)
{
    /* A narrow type is scaled before its first rounding, so that a sum cannot overflow it. */
    uint32_t dividing_level = type_is_narrow(type) ? 0 : climb->levels - 1;
    return (struct step){.from = side_of_team(climb_team(climb, level), CHANNEL_UP, own),
                         .share = climb->shares[level < climb->height ? level + 1 : level],
                         .folds = true,
                         .scales = level == 0,
                         .divides = level == dividing_level};
}

struct step climb_collect(const struct climb *climb, uint32_t level)
{
    return (struct step){.from = owner_side(climb, level, CHANNEL_DOWN),
                         .share = climb->shares[level]};
}

void climb_hand_over(const struct climb *climb, struct step step, uint32_t level)
{
    step.share = climb->shares[level];
    step.to = owner_side(climb, level, CHANNEL_UP);
    plan_add_step(climb->plan, &step);
}

struct step climb_up(const struct climb *climb, chorale_type type, uint32_t levels)
{
    struct step step = {.share = climb->shares[0]};
    for (uint32_t l = 0; l < levels && l <= climb->height; l++) {
        climb_hand_over(climb, step, l);
        step = climb_fold(climb, type, l, climb_own(l));
    }
    return step;
}

void climb_down(const struct climb *climb, struct step step, uint32_t levels)
{
    if (climb->height < levels)
        step = climb_collect(climb, levels = climb->height);
    while (levels--) {
        step.to = side_of_team(climb_team(climb, levels), CHANNEL_DOWN, climb_own(levels));
        plan_add_step(climb->plan, &step);
        step = climb_collect(climb, levels);
    }
    plan_add_step(climb->plan, &step);
}
