/* Allgather is the way down. It starts at the heads of the benches, who get the others' parts. On
 * one node that is a single hop. */
#include "collectives/algorithms/hierarchy.h"

void plan_allgather(const struct planner *planner, const struct call *call, struct plan *plan)
{
    const struct rank_table *rank_table = &planner->rank_table;
    struct hierarchy hierarchy;
    hierarchy_start_seated(rank_table, plan, &hierarchy);
    struct step step = {.parts = hierarchy.shares[hierarchy.height]};
    if (hierarchy.height < hierarchy.levels)
        plan_add_step(
            plan, &(struct step){.to = side_of_one(rank_table->bench, 0, LANES_UP, SELF_NOTHING),
                                 .parts = {rank_table->seat, 0, 1}});
    else if (rank_table->bench.count > 1)
        step.from = side_of_each(rank_table->bench, LANES_UP, SELF_BUFFER);
    hierarchy_down(&hierarchy, step, hierarchy.levels);
    if (hierarchy.levels == 1 && plan_is_in_place(plan, call))
        plan->steps[0].to.own = SELF_NOTHING;
}
