/* Allreduce reduces up the hierarchy, and gathers back down. For small messages the one-shot form
 * saves a hop: every member of the top team receives everything, and reduces it. */
#include "collectives/algorithms/hierarchy.h"

static struct step reduce_everywhere(const struct hierarchy *hierarchy, const struct call *call,
                                     struct step step)
{
    uint32_t top = hierarchy->levels - 1;
    /* This rank's data goes through a lane to itself if it comes from a lower level, or if the call
     * is in place, where the result could overwrite input that has yet to be sent. */
    bool by_lane = top || plan_is_in_place(hierarchy->plan, call);
    step.to =
        side_of_team(hierarchy_team(hierarchy, top), LANES_UP, by_lane ? SELF_LANE : SELF_NOTHING);
    plan_add_step(hierarchy->plan, &step);
    return hierarchy_reduce(hierarchy, call->type, top, by_lane ? SELF_LANE : SELF_BUFFER);
}

void plan_allreduce(const struct planner *planner, const struct call *call, struct plan *plan)
{
    bool one_shot = planner->rank_table.size > 1 && plan->message_bytes <= planner->one_shot_bytes;
    struct hierarchy hierarchy;
    hierarchy_start(&planner->rank_table, one_shot, plan, &hierarchy);
    uint32_t levels = hierarchy.levels - one_shot;
    struct step step = hierarchy_up(&hierarchy, call->type, levels);
    if (one_shot && hierarchy.height >= levels)
        step = reduce_everywhere(&hierarchy, call, step);
    hierarchy_down(&hierarchy, step, levels);
    plan->is_symmetric = hierarchy.levels == 1 && !one_shot;
    plan->is_round_trip = !one_shot;
}
