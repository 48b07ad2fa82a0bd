/* Allreduce climbs the hierarchy and comes back down.
 *
 * Two shots move the fewest bytes, and win for all but small messages. Going up, each team hands
 * every part to its owner, which reduces it; coming down, owners give the results to their teams.
 *
 * One shot saves a hop. The top team's members all get everything and all reduce it, and a single
 * owner serves each team below. */
#include <chorale/device/tile.h>

#include "collectives/plan/call.h"
#include "lib/names.h"

struct climb {
    const struct roster *roster;
    bool one_shot, in_place;
    uint32_t dividing_level;
    struct step step;                /* all but its `to` side */
    struct step climbed[MAX_LEVELS]; /* the step that fed each level */
};

static uint32_t owners_at(const struct climb *climb, uint32_t level)
{
    return climb->one_shot ? 1 : climb->roster->levels[level].owners;
}

static struct side team_side(const struct level *level, enum channel channel, enum own own)
{
    return (struct side){level->first, level->count, level->self, channel, own, false};
}

static struct side owner_side(const struct climb *climb, uint32_t level, enum channel channel)
{
    struct side side =
        team_side(&climb->roster->levels[level], channel, level ? OWN_LANE : OWN_NOTHING);
    side.count = owners_at(climb, level);
    side.routed = true;
    return side;
}

/* Makes the next step one that takes a level's results from their owners. */
static void collect_from_owners(struct climb *climb, uint32_t level)
{
    climb->step = climb->climbed[level];
    climb->step.from = owner_side(climb, level, CHANNEL_DOWN);
    climb->step.folds = climb->step.divides = false;
}

/* Returns the number of levels whose teams this rank must give results to. */
static uint32_t go_up(struct climb *climb, struct plan *plan)
{
    struct step *step = &climb->step;
    for (uint32_t l = 0;; l++) {
        const struct level *level = &climb->roster->levels[l];
        bool is_top = l + 1 == climb->roster->level_count, all_reduce = is_top && climb->one_shot;
        step->to = owner_side(climb, l, CHANNEL_UP);
        /* In place, the fold could overwrite input that has yet to be sent, so it takes a copy. */
        if (all_reduce)
            step->to = team_side(level, CHANNEL_UP, l || climb->in_place ? OWN_LANE : OWN_NOTHING);
        plan_add_step(plan, step);
        climb->climbed[l] = *step;
        uint32_t owners = owners_at(climb, l);
        if (!all_reduce && level->self >= owners) {
            collect_from_owners(climb, l);
            return l;
        }
        step->from = team_side(level, CHANNEL_UP, step->to.own == OWN_LANE ? OWN_LANE : OWN_BUFFER);
        step->folds = true;
        step->divides = l == climb->dividing_level;
        if (all_reduce)
            return l;
        step->first_part += level->self * step->part_stride;
        step->part_stride *= owners;
        step->items /= owners;
        if (is_top)
            return l + 1;
    }
}

static void go_down(struct climb *climb, uint32_t levels, struct plan *plan)
{
    while (levels--) {
        climb->step.to =
            team_side(&climb->roster->levels[levels], CHANNEL_DOWN, levels ? OWN_LANE : OWN_BUFFER);
        plan_add_step(plan, &climb->step);
        collect_from_owners(climb, levels);
    }
    climb->step.to = (struct side){0};
    plan_add_step(plan, &climb->step);
}

void plan_allreduce(const struct planner *planner, const struct call *call, struct plan *plan)
{
    const struct roster *roster = &planner->roster;
    plan->message_bytes = call->count * chorale_type_bytes(call->type);
    struct climb climb; /* filled by hand: zeroing all of it would slow small calls */
    climb.roster = roster;
    climb.one_shot = roster->size > 1 && plan->message_bytes <= planner->one_shot_bytes;
    climb.in_place = call->input == call->output;
    /* A narrow type is scaled before its first rounding, so that a sum cannot overflow it. */
    climb.dividing_level = type_is_narrow(call->type) ? 0 : roster->level_count - 1;
    uint32_t parts = 1;
    for (uint32_t level = 0; level < roster->level_count; level++)
        parts *= owners_at(&climb, level);
    plan->part_bytes = chorale_tile_stride(plan->message_bytes, parts);
    climb.step = (struct step){.part_stride = 1, .items = parts};
    go_down(&climb, go_up(&climb, plan), plan);
}
