/* Allreduce climbs the hierarchy and comes back down. With one shot it saves a hop: the top team's
 * members all get everything, and all reduce it. */
#include "collectives/algorithms/hierarchy.h"

static struct step reduce_everywhere(const struct climb *climb, const struct call *call,
                                     struct step step)
{
    uint32_t top = climb->levels - 1;
    /* In place, the fold could overwrite input that has yet to be sent, so it takes a copy. */
    bool by_lane = top || plan_is_in_place(climb->plan, call);
    step.to = side_of_team(climb_team(climb, top), CHANNEL_UP, by_lane ? OWN_LANE : OWN_NOTHING);
    plan_add_step(climb->plan, &step);
    return climb_fold(climb, call->type, top, by_lane ? OWN_LANE : OWN_BUFFER);
}

void plan_allreduce(const struct planner *planner, const struct call *call, struct plan *plan)
{
    bool one_shot = planner->roster.size > 1 && plan->message_bytes <= planner->one_shot_bytes;
    struct climb climb;
    climb_start(&planner->roster, one_shot, plan, &climb);
    uint32_t levels = climb.levels - one_shot;
    struct step step = climb_up(&climb, call->type, levels);
    if (one_shot && climb.height >= levels)
        step = reduce_everywhere(&climb, call, step);
    climb_down(&climb, step, levels);
    plan->is_symmetric = climb.levels == 1 && !one_shot;
    plan->is_round_trip = !one_shot;
}
