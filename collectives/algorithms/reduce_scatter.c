/* Reduce-scatter goes up the hierarchy. It ends at the leaders (plan/rank_table.h). Each then sends
 * every other rank of its group that rank's part. On one node it is a single hop. */
#include "collectives/algorithms/hierarchy.h"

void plan_reduce_scatter(const struct planner *planner, const struct call *call, struct plan *plan)
{
    const struct rank_table *table = &planner->rank_table;
    struct hierarchy hierarchy;
    hierarchy_start_by_rank(table, plan, &hierarchy);
    struct step step = hierarchy_up(&hierarchy, call->type, hierarchy.levels);
    if (hierarchy.height < hierarchy.levels)
        step = (struct step){.from = side_of_one(table->leader_group, 0, LANES_DOWN, SELF_NOTHING),
                             .parts = {table->part_index, 0, 1}};
    else if (table->leader_group.count > 1)
        step.to = side_of_each(table->leader_group, LANES_DOWN, SELF_BUFFER);
    plan_add_step(plan, &step);
    plan->scatters_input = hierarchy_node_is_symmetric(&hierarchy);
}
