#include "collectives/plan/plan.h"

static bool is_empty(const struct side *side)
{
    return side->count == 1 && side->self == 0 && side->self_mode == SELF_NOTHING;
}

void plan_add_step(struct plan *plan, const struct step *step)
{
    if (!is_empty(&step->from) && !is_empty(&step->to))
        plan->steps[plan->step_count++] = *step;
}
