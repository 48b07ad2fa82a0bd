/* Allreduce reduces up the hierarchy, and gathers back down. Once a rank's share is small, the
 * one-shot form saves a hop at each remaining level: every owner receives its team's whole share
 * and reduces it, so nothing has to come back down to it. */
#include "collectives/algorithms/hierarchy.h"

static struct step reduce_everywhere(const struct hierarchy *hierarchy, const struct call *call,
                                     struct step step, uint32_t level)
{
    /* This rank's data goes through a lane to itself if it comes from a lower level, or if the call
     * is in place, where the result could overwrite input that has yet to be sent. */
    bool by_lane = level || plan_is_in_place(hierarchy->plan, call);
    step.to = hierarchy_owners(hierarchy, level, LANES_UP);
    step.to.self_mode = by_lane ? SELF_LANE : SELF_NOTHING;
    plan_add_step(hierarchy->plan, &step);
    return hierarchy_reduce(hierarchy, call->type, level, by_lane ? SELF_LANE : SELF_BUFFER);
}

/* A team that is larger than others has members that own nothing, and its first member sends them
 * the result. The entry after a team is a lane to this rank. */
static struct step pass_to_non_owners(const struct hierarchy *hierarchy, struct step step,
                                      uint32_t level)
{
    struct team team = hierarchy_team(hierarchy, level);
    uint32_t owners = hierarchy->owners[level].count, others = team.count - owners;
    if (team.self >= owners)
        return (struct step){.from = side_of_one(team, 0, LANES_DOWN, SELF_NOTHING),
                             .parts = hierarchy->parts[level]};
    if (team.self || !others)
        return step;
    step.to = side_of_team((struct team){team.first + owners, others + 1, others, team.spans_nodes},
                           LANES_DOWN, SELF_LANE);
    plan_add_step(hierarchy->plan, &step);
    return (struct step){.from = side_of_one(team, team.count, LANES_DOWN, SELF_LANE),
                         .parts = step.parts};
}

void plan_allreduce(const struct planner *planner, const struct call *call, struct plan *plan)
{
    struct hierarchy hierarchy;
    hierarchy_start(planner, call, plan, &hierarchy);
    uint32_t split = hierarchy.split_levels, level = split;
    struct step step = hierarchy_up(&hierarchy, call->type, split);
    for (; level < hierarchy.levels && level <= hierarchy.height; level++)
        step = reduce_everywhere(&hierarchy, call, step, level);
    while (level-- > split)
        step = pass_to_non_owners(&hierarchy, step, level);
    hierarchy_down(&hierarchy, step, split);
    plan->scatters_input = plan->gathers_output = hierarchy_node_is_symmetric(&hierarchy);
    plan->is_round_trip = split;
    plan->sends_same = hierarchy.levels == 1 && !split;
}
