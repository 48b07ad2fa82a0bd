/* Broadcast spreads the root's message over the owners on its way up, and comes down as allreduce
 * does. Between nodes, the unit that has the message owns none of it. It so sends the message once
 * and gets nothing back, and every other node receives it once. */
#include "collectives/algorithms/hierarchy.h"

/* With one shot, the message stays with the ranks on the root's way until it is at the top. */
static struct step spread(const struct hierarchy *hierarchy)
{
    struct step step = {0};
    for (uint32_t l = 0; l < hierarchy->levels && l <= hierarchy->height; l++) {
        if (l >= hierarchy->distance)
            hierarchy_hand_over(hierarchy, step, l);
        step.from = hierarchy_rootward(hierarchy, l, LANES_UP);
    }
    step.parts = hierarchy->shares[hierarchy->height];
    return step;
}

/* A team's members, but for the one in the root's unit. The entry after a team names this rank. */
static struct side side_of_others(const struct hierarchy *hierarchy, uint32_t level,
                                  bool with_spare)
{
    struct side side =
        side_of_team(hierarchy_team(hierarchy, level), LANES_DOWN, hierarchy_self_mode(level));
    side_leave_out(&side, hierarchy->root.places[level]);
    side.count += with_spare;
    return side;
}

static void give_from_root(const struct hierarchy *hierarchy, const struct call *call)
{
    struct plan *plan = hierarchy->plan;
    bool has_it = plan_is_in_place(plan, call),
         owns_all = hierarchy->height && hierarchy->levels == 1;
    hierarchy_hand_over(hierarchy, (struct step){0}, 0);
    if (hierarchy->height)
        plan_add_step(plan, &(struct step){.to = side_of_team(
                                               hierarchy_team(hierarchy, 0), LANES_DOWN,
                                               owns_all && !has_it ? SELF_BUFFER : SELF_NOTHING),
                                           .parts = hierarchy->shares[1]});
    if (hierarchy->height && !owns_all)
        hierarchy_hand_over(hierarchy, (struct step){0}, 1);
    if (!has_it && !owns_all)
        plan_add_step(plan, &(struct step){.parts = hierarchy->shares[0]});
}

/* The share that comes from the root's unit goes both ways: down to the team, and further up. */
static void pass_on(const struct hierarchy *hierarchy)
{
    uint32_t level = hierarchy->distance - 1;
    bool goes_up = hierarchy->distance < hierarchy->levels;
    struct team team = hierarchy_team(hierarchy, level);
    plan_add_step(hierarchy->plan,
                  &(struct step){.from = hierarchy_rootward(hierarchy, level, LANES_UP),
                                 .to = side_of_others(hierarchy, level, goes_up),
                                 .parts = hierarchy->shares[level + 1]});
    if (goes_up)
        hierarchy_hand_over(
            hierarchy, (struct step){.from = side_of_one(team, team.count, LANES_DOWN, SELF_LANE)},
            level + 1);
    hierarchy_down(hierarchy, hierarchy_collect(hierarchy, level), level);
}

void plan_broadcast(const struct planner *planner, const struct call *call, struct plan *plan)
{
    bool one_shot = plan->message_bytes <= planner->one_shot_bytes;
    struct hierarchy hierarchy;
    hierarchy_start_rooted(&planner->rank_table, one_shot, true, call->root, plan, &hierarchy);
    if (one_shot && hierarchy.levels > 1)
        hierarchy_down(&hierarchy, spread(&hierarchy), hierarchy.levels);
    else if (hierarchy.distance == 0)
        give_from_root(&hierarchy, call);
    else if (hierarchy.height >= hierarchy.distance)
        pass_on(&hierarchy);
    else
        hierarchy_down(&hierarchy, hierarchy_collect(&hierarchy, hierarchy.height),
                       hierarchy.height);
}
