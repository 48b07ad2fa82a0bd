/* Broadcast spreads the root's message over the owners on its way up, and comes down as allreduce
 * does. So however many ranks there are, the root's unit sends the message to the others once. */
#include "collectives/plan/climb.h"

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

/* In a single team, the root need not get its own message back. */
static void finish_in_team(const struct climb *climb, const struct call *call, struct step step)
{
    struct plan *plan = climb->plan;
    bool is_root = climb->distance == 0, has_it = is_root && plan_is_in_place(plan, call);
    if (climb->height) {
        step.to = is_root ? side_of_team(climb_team(climb, 0), CHANNEL_DOWN, OWN_BUFFER)
                          : climb->owners[0];
        step.to.channel = CHANNEL_DOWN;
        step.to.own = has_it ? OWN_NOTHING : OWN_BUFFER;
        step.to.routed = false;
        plan_add_step(plan, &step);
    } else if (is_root && !has_it) {
        plan_add_step(plan, &(struct step){.share = climb->shares[0]});
    }
    step = climb_collect(climb, 0);
    if (!is_root)
        plan_add_step(plan, &step);
}

void plan_broadcast(const struct planner *planner, const struct call *call, struct plan *plan)
{
    struct climb climb;
    climb_start_rooted(&planner->roster, plan->message_bytes <= planner->one_shot_bytes, call->root,
                       plan, &climb);
    struct step step = spread(&climb);
    if (climb.levels == 1)
        finish_in_team(&climb, call, step);
    else
        climb_down(&climb, step, climb.levels);
}
