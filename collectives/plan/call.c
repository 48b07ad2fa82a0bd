#include "collectives/plan/call.h"

#include <stdbool.h>

void plan_call(const struct planner *planner, const struct call *call, struct plan *plan)
{
    static void (*const algorithms[])(const struct planner *, const struct call *,
                                      struct plan *) = {
        [ALLREDUCE] = plan_allreduce,
        [ALLGATHER] = plan_allgather,
    };
    plan->step_count = 0;
    plan->input_origin = 0;
    algorithms[call->collective](planner, call, plan);
}

static bool is_nobody(const struct side *side)
{
    return side->count == 1 && side->self == 0 && side->own == OWN_NOTHING;
}

void plan_add_step(struct plan *plan, const struct step *step)
{
    if (!is_nobody(&step->from) && !is_nobody(&step->to))
        plan->steps[plan->step_count++] = *step;
}
