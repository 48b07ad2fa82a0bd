/* Allgather is the way down. It starts at the heads of the benches, who get the others' parts. On
 * one node that is a single hop. */
#include "collectives/algorithms/hierarchy.h"

void plan_allgather(const struct planner *planner, const struct call *call, struct plan *plan)
{
    const struct roster *roster = &planner->roster;
    struct climb climb;
    climb_start_seated(roster, plan, &climb);
    struct step step = {.share = climb.shares[climb.height]};
    if (climb.height < climb.levels)
        plan_add_step(plan,
                      &(struct step){.to = side_of_one(roster->bench, 0, CHANNEL_UP, OWN_NOTHING),
                                     .share = {roster->seat, 0, 1}});
    else if (roster->bench.count > 1)
        step.from = side_of_each(roster->bench, CHANNEL_UP, OWN_BUFFER);
    climb_down(&climb, step, climb.levels);
    if (climb.levels == 1 && plan_is_in_place(plan, call))
        plan->steps[0].to.own = OWN_NOTHING;
}
