/* Reduce-scatter is the way up. It ends at the heads of the benches, who pass the others their
 * parts. On one node that is a single hop. */
#include "collectives/algorithms/hierarchy.h"

void plan_reduce_scatter(const struct planner *planner, const struct call *call, struct plan *plan)
{
    const struct roster *roster = &planner->roster;
    struct climb climb;
    climb_start_seated(roster, plan, &climb);
    struct step step = climb_up(&climb, call->type, climb.levels);
    if (climb.height < climb.levels)
        step = (struct step){.from = side_of_one(roster->bench, 0, CHANNEL_DOWN, OWN_NOTHING),
                             .share = {roster->seat, 0, 1}};
    else if (roster->bench.count > 1)
        step.to = side_of_each(roster->bench, CHANNEL_DOWN, OWN_BUFFER);
    plan_add_step(plan, &step);
}
