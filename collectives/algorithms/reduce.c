/* Reduce goes up the hierarchy as allreduce does, and comes down only towards the root. */
#include "collectives/algorithms/hierarchy.h"

void plan_reduce(const struct planner *planner, const struct call *call, struct plan *plan)
{
    struct hierarchy hierarchy;
    hierarchy_start_rooted(planner, call, plan, &hierarchy);
    struct step step = hierarchy_up(&hierarchy, call->type, hierarchy.levels);
    if (hierarchy.height < hierarchy.levels)
        step = hierarchy_from_owners(&hierarchy, hierarchy.height);
    for (uint32_t l = hierarchy.height; l > 0 && l >= hierarchy.distance; l--) {
        step.to = hierarchy_toward_root(&hierarchy, l - 1, LANES_DOWN);
        plan_add_step(plan, &step);
        step = hierarchy_from_owners(&hierarchy, l - 1);
    }
    if (hierarchy.distance == 0)
        plan_add_step(plan, &step);
}
