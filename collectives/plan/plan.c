#include "collectives/plan/plan.h"

static bool is_nobody(const struct side *side)
{
    return side->count == 1 && side->self == 0 && side->own == SELF_NOTHING;
}

void plan_add_step(struct plan *plan, const struct step *step)
{
    if (!is_nobody(&step->from) && !is_nobody(&step->to))
        plan->steps[plan->step_count++] = *step;
}
