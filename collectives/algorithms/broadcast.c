/* Broadcast scatters the root's message over the owners on its way up, and comes down as allreduce
 * does. Between nodes, the unit that has the message owns none of it. So that unit sends the
 * message once and gets nothing back, and every other node receives it once. */
#include "collectives/algorithms/hierarchy.h"

/* In the one-shot form, the whole message goes up from the root to the top, through one rank at
 * each level. */
static struct step send_up_whole(const struct hierarchy *hierarchy)
{
    struct step step = {0};
    for (uint32_t l = 0; l < hierarchy->levels && l <= hierarchy->height; l++) {
        if (l >= hierarchy->distance)
            hierarchy_send_to_owners(hierarchy, step, l);
        step.from = hierarchy_toward_root(hierarchy, l, LANES_UP);
    }
    step.parts = hierarchy->parts[hierarchy->height];
    return step;
}

/* A team's members, except the one in the root's unit. `with_self` adds the entry after the team,
 * which is a lane to this rank. */
static struct side side_of_others(const struct hierarchy *hierarchy, uint32_t level, bool with_self)
{
    struct side side =
        side_of_team(hierarchy_team(hierarchy, level), LANES_DOWN, hierarchy_self_mode(level));
    side_leave_out(&side, hierarchy->root.indices[level]);
    side.count += with_self;
    return side;
}

static void send_from_root(const struct hierarchy *hierarchy, const struct call *call)
{
    struct plan *plan = hierarchy->plan;
    bool in_place = plan_is_in_place(plan, call),
         owns_all = hierarchy->height && hierarchy->levels == 1;
    const struct step own_copy = {.parts = hierarchy->parts[0]};
    /* Kernels prefer later steps, and this one is always ready, so it would hold up the others. */
    if (!in_place && !owns_all && hierarchy->levels == 1)
        plan_add_step(plan, &own_copy);
    hierarchy_send_to_owners(hierarchy, (struct step){0}, 0);
    if (hierarchy->height)
        plan_add_step(plan, &(struct step){.to = side_of_team(
                                               hierarchy_team(hierarchy, 0), LANES_DOWN,
                                               owns_all && !in_place ? SELF_BUFFER : SELF_NOTHING),
                                           .parts = hierarchy->parts[1]});
    if (hierarchy->height && !owns_all)
        hierarchy_send_to_owners(hierarchy, (struct step){0}, 1);
    if (!in_place && hierarchy->levels > 1)
        plan_add_step(plan, &own_copy);
}

/* The parts that come from the root's unit go both ways: down to the team, and further up. */
static void forward(const struct hierarchy *hierarchy)
{
    uint32_t level = hierarchy->distance - 1;
    bool goes_up = hierarchy->distance < hierarchy->levels;
    struct team team = hierarchy_team(hierarchy, level);
    plan_add_step(hierarchy->plan,
                  &(struct step){.from = hierarchy_toward_root(hierarchy, level, LANES_UP),
                                 .to = side_of_others(hierarchy, level, goes_up),
                                 .parts = hierarchy->parts[level + 1]});
    if (goes_up)
        hierarchy_send_to_owners(
            hierarchy, (struct step){.from = side_of_one(team, team.count, LANES_DOWN, SELF_LANE)},
            level + 1);
    hierarchy_down(hierarchy, hierarchy_from_owners(hierarchy, level), level);
}

void plan_broadcast(const struct planner *planner, const struct call *call, struct plan *plan)
{
    bool one_shot = plan->message_bytes <= planner_one_shot_bytes(planner, call);
    struct hierarchy hierarchy;
    hierarchy_start_rooted(planner, call, plan, &hierarchy);
    plan->sends_same = one_shot && hierarchy.levels == 1;
    if (one_shot && hierarchy.levels > 1)
        hierarchy_down(&hierarchy, send_up_whole(&hierarchy), hierarchy.levels);
    else if (hierarchy.distance == 0)
        send_from_root(&hierarchy, call);
    else if (hierarchy.height >= hierarchy.distance)
        forward(&hierarchy);
    else
        hierarchy_down(&hierarchy, hierarchy_from_owners(&hierarchy, hierarchy.height),
                       hierarchy.height);
}
