/* Reduce-scatter is the way up. It ends at the heads of the benches, who pass the others their
 * parts. On one node that is a single hop. */
#include "collectives/algorithms/hierarchy.h"

void plan_reduce_scatter(const struct planner *planner, const struct call *call, struct plan *plan)
{
    const struct rank_table *rank_table = &planner->rank_table;
    struct hierarchy hierarchy;
    hierarchy_start_seated(rank_table, plan, &hierarchy);
    struct step step = hierarchy_up(&hierarchy, call->type, hierarchy.levels);
    if (hierarchy.height < hierarchy.levels)
        step = (struct step){.from = side_of_one(rank_table->bench, 0, LANES_DOWN, SELF_NOTHING),
                             .parts = {rank_table->seat, 0, 1}};
    else if (rank_table->bench.count > 1)
        step.to = side_of_each(rank_table->bench, LANES_DOWN, SELF_BUFFER);
    plan_add_step(plan, &step);
}
