/* Broadcast spreads the root's message over the owners on its way up, and comes down as allreduce
 * does. Between nodes, the unit that has the message owns none of it. It so sends the message once
 * and gets nothing back, and every other node receives it once. */
#include "collectives/algorithms/hierarchy.h"

/* With one shot, the message stays with the ranks on the root's way until it is at the top. */
static struct step spread(const struct climb *climb)
{
    struct step step = {0};
    for (uint32_t l = 0; l < climb->levels && l <= climb->height; l++) {
        if (l >= climb->distance)
            climb_hand_over(climb, step, l);
        step.from = climb_rootward(climb, l, CHANNEL_UP);
    }
    step.share = climb->shares[climb->height];
    return step;
}

/* A team's members, but for the one in the root's unit. The entry after a team names this rank. */
static struct side side_of_others(const struct climb *climb, uint32_t level, bool with_spare)
{
    struct side side = side_of_team(climb_team(climb, level), CHANNEL_DOWN, climb_own(level));
    side_leave_out(&side, climb->root.places[level]);
    side.count += with_spare;
    return side;
}

static void give_from_root(const struct climb *climb, const struct call *call)
{
    struct plan *plan = climb->plan;
    bool has_it = plan_is_in_place(plan, call), owns_all = climb->height && climb->levels == 1;
    climb_hand_over(climb, (struct step){0}, 0);
    if (climb->height)
        plan_add_step(
            plan, &(struct step){.to = side_of_team(climb_team(climb, 0), CHANNEL_DOWN,
                                                    owns_all && !has_it ? OWN_BUFFER : OWN_NOTHING),
                                 .share = climb->shares[1]});
    if (climb->height && !owns_all)
        climb_hand_over(climb, (struct step){0}, 1);
    if (!has_it && !owns_all)
        plan_add_step(plan, &(struct step){.share = climb->shares[0]});
}

/* The share that comes from the root's unit goes both ways: down to the team, and further up. */
static void pass_on(const struct climb *climb)
{
    uint32_t level = climb->distance - 1;
    bool goes_up = climb->distance < climb->levels;
    struct team team = climb_team(climb, level);
    plan_add_step(climb->plan, &(struct step){.from = climb_rootward(climb, level, CHANNEL_UP),
                                              .to = side_of_others(climb, level, goes_up),
                                              .share = climb->shares[level + 1]});
    if (goes_up)
        climb_hand_over(
            climb, (struct step){.from = side_of_one(team, team.count, CHANNEL_DOWN, OWN_LANE)},
            level + 1);
    climb_down(climb, climb_collect(climb, level), level);
}

void plan_broadcast(const struct planner *planner, const struct call *call, struct plan *plan)
{
    bool one_shot = plan->message_bytes <= planner->one_shot_bytes;
    struct climb climb;
    climb_start_rooted(&planner->roster, one_shot, true, call->root, plan, &climb);
    if (one_shot && climb.levels > 1)
        climb_down(&climb, spread(&climb), climb.levels);
    else if (climb.distance == 0)
        give_from_root(&climb, call);
    else if (climb.height >= climb.distance)
        pass_on(&climb);
    else
        climb_down(&climb, climb_collect(&climb, climb.height), climb.height);
}
