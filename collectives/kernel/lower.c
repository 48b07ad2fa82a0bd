#include "collectives/kernel/lower.h"

static bool is_buffer(const struct side *side)
{
    return side->count == 0;
}

static bool is_everyone(const struct side *side, uint32_t size)
{
    return side->first == 0 && side->count == size;
}

/* One item for each rank, or one for all of them. */
static bool reaches_all_once(const struct step *step, const struct side *side, uint32_t size)
{
    return is_everyone(side, size) && step->items == (side->routed ? size : 1);
}

static bool lower_scatter(const struct plan *plan, const struct step *step, uint32_t size,
                          struct packet_phases *phases)
{
    phases->scatter_offset = (uint32_t)(step->first_part * plan->part_bytes);
    phases->scatter_stride = step->to.routed ? (uint32_t)(step->part_stride * plan->part_bytes) : 0;
    phases->keeps_own = step->to.own == OWN_BUFFER;
    return !step->folds && is_buffer(&step->from) && reaches_all_once(step, &step->to, size) &&
           !(phases->keeps_own && phases->scatter_stride);
}

static bool lower_fold(const struct plan *plan, const struct step *step, uint32_t size,
                       struct packet_phases *phases)
{
    phases->folds = true;
    phases->fold_offset = (uint32_t)(step->first_part * plan->part_bytes);
    phases->shares = !is_buffer(&step->to);
    return step->divides && !step->from.routed && reaches_all_once(step, &step->from, size) &&
           (!phases->shares || (reaches_all_once(step, &step->to, size) && !step->to.routed &&
                                step->to.own == OWN_BUFFER));
}

static bool lower_gather(const struct step *step, uint32_t size, struct packet_phases *phases)
{
    phases->gathers = true;
    return !step->folds && step->from.routed && reaches_all_once(step, &step->from, size) &&
           step->from.own == OWN_NOTHING && is_buffer(&step->to) && step->first_part == 0 &&
           step->part_stride == 1;
}

bool lower_to_packets(const struct plan *plan, uint32_t size, struct packet_phases *phases)
{
    const struct step *step = plan->steps, *end = step + plan->step_count;
    *phases = (struct packet_phases){0};
    if (plan->step_count < 2 || !lower_scatter(plan, step++, size, phases))
        return false;
    if (step->folds && !lower_fold(plan, step++, size, phases))
        return false;
    if (step < end && !lower_gather(step++, size, phases))
        return false;
    return step == end;
}
