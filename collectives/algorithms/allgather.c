/* Allgather goes down the hierarchy. It starts at the leaders, which first gather the parts of
 * their groups (see rank_table.h). On one node it is a single hop. */
#include "collectives/algorithms/hierarchy.h"

void plan_allgather(const struct planner *planner, const struct call *call, struct plan *plan)
{
    const struct rank_table *table = &planner->rank_table;
    struct hierarchy hierarchy;
    hierarchy_start_by_rank(table, plan, &hierarchy);
    struct step step = {.parts = hierarchy.parts[hierarchy.height]};
    if (hierarchy.height < hierarchy.levels)
        plan_add_step(
            plan, &(struct step){.to = side_of_one(table->leader_group, 0, LANES_UP, SELF_NOTHING),
                                 .parts = {table->part_index, 0, 1}});
    else if (table->leader_group.count > 1)
        step.from = side_of_each(table->leader_group, LANES_UP, SELF_BUFFER);
    hierarchy_down(&hierarchy, step, hierarchy.levels);
    if (hierarchy.levels == 1 && plan_is_in_place(plan, call))
        plan->steps[0].to.self_mode = SELF_NOTHING;
    plan->sends_same = hierarchy.levels == 1 && !plan->extent_count;
    plan->gathers_output = hierarchy_node_is_symmetric(&hierarchy);
}
