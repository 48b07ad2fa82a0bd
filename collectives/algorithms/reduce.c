/* Reduce climbs as allreduce does, and comes down only towards the root. */
#include "collectives/algorithms/hierarchy.h"

void plan_reduce(const struct planner *planner, const struct call *call, struct plan *plan)
{
    struct climb climb;
    climb_start_rooted(&planner->roster, plan->message_bytes <= planner->one_shot_bytes, false,
                       call->root, plan, &climb);
    struct step step = climb_up(&climb, call->type, climb.levels);
    if (climb.height < climb.levels)
        step = climb_collect(&climb, climb.height);
    for (uint32_t l = climb.height; l > 0 && l >= climb.distance; l--) {
        step.to = climb_rootward(&climb, l - 1, CHANNEL_DOWN);
        plan_add_step(plan, &step);
        step = climb_collect(&climb, l - 1);
    }
    if (climb.distance == 0)
        plan_add_step(plan, &step);
}
