/* Allgather in one hop: every rank gives its part straight to every other. */
#include <stdbool.h>

#include "collectives/plan/call.h"

void plan_allgather(const struct planner *planner, const struct call *call, struct plan *plan)
{
    uint32_t rank = planner->roster.rank, size = planner->roster.size;
    plan->part_bytes = call->count * chorale_type_bytes(call->type);
    plan->message_bytes = size * plan->part_bytes;
    plan->input_origin = rank * plan->part_bytes;
    bool in_place = (uintptr_t)call->input == (uintptr_t)call->output + plan->input_origin;

    /* One move that serves all ranks reads the input once, but can be only so wide. */
    bool one_by_one = size > MAX_FAN;
    struct side takers = {0,         size, rank, CHANNEL_UP, in_place ? OWN_NOTHING : OWN_BUFFER,
                          one_by_one};
    plan_add_step(plan,
                  &(struct step){.to = takers, .first_part = rank, .items = one_by_one ? size : 1});

    struct side givers = {0, size, rank, CHANNEL_UP, OWN_NOTHING, true};
    plan_add_step(plan, &(struct step){.from = givers, .part_stride = 1, .items = size});
}
