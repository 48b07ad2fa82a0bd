/* Lowers a plan to the arguments of intranode.cu. */
#include "collectives/gpu/kernel/lower.h"

#include <string.h>

#include "collectives/gpu/norm.h"

#define MIN_UNITS 64
#define MAX_TILE_BYTES GIB /* so that offsets and counts of units fit in 32 bits */

static void add_item(const struct plan *plan, uint32_t index, uint32_t item,
                     struct intranode_step *lowered, struct intranode_lists *lists)
{
    const struct step *step = &plan->steps[index];
    const struct side *sides[] = {&step->from, &step->to};
    struct cursor cursor = {0, item};
    if (step_skips_item(step, cursor, 0))
        return;
    uint32_t place = lowered->items++;
    lists[place / 8].parts[index] |= (uint64_t)step_part_index(step, item) << place % 8 * 8;
    for (size_t side = 0; side < LENGTH(sides); side++) {
        lowered->sides[side].lane_class = sides[side]->lane_class;
        for (uint32_t i = 0; i < side_end_count(sides[side], 1); i++) {
            struct move_end end = side_end(sides[side], cursor, i);
            if (end.kind == END_NOTHING)
                continue;
            uint64_t entry = end.kind == END_LANE ? end.entry : INTRANODE_BUFFER;
            place = lowered->sides[side].count++;
            lists[place / 8].move_ends[index][side] |= entry << place % 8 * 8;
        }
    }
}

/* A reduction loads from up to 8 ranks at a time, so its unit is divided by their number. It then
 * has as many loads in flight as a copy. Finding a unit takes a warp as long as moving it, so units
 * are up to four times larger where a lane and a tile still hold several for each warp. */
static uint32_t unit_shift(const struct call_args *call, const struct step *step, uint32_t items,
                           uint32_t capacity)
{
    const uint64_t least = UNIT_BYTES / (step->reduces ? min_u64(capacity, 8) : 1);
    const uint64_t slice_bytes = call->tiling.slice_bytes;
    uint64_t bytes = min_u64(slice_bytes * call->lanes[0].depth, call->tiling.tile_bytes) * items;
    return (uint32_t)__builtin_ctzll(
        round_down_to_power(clamp_u64(bytes / MIN_UNITS, least, min_u64(4 * least, slice_bytes))));
}

/* A step fits if one move covers all its items, it waits for no other step, and any reduction is a
 * plain sum. A unit is what one warp moves at a time. */
static bool lower_step(const struct plan *plan, uint32_t index, uint32_t capacity,
                       struct intranode_args *args, struct intranode_lists *lists)
{
    const struct call_args *call = &args->call;
    const struct step *step = &plan->steps[index];
    struct intranode_step *lowered = &args->steps[index];
    uint32_t items = step->parts.items;
    if (step->follows || move_items(step, (struct cursor){0}, capacity) != items ||
        (step->reduces && !operands_are_common_sum(&call->operands)))
        return false;
    for (uint32_t item = 0; item < items; item++)
        add_item(plan, index, item, lowered, lists);
    uint32_t shift = unit_shift(call, step, lowered->items, capacity);
    lowered->unit_shift = shift;
    lowered->slice_units = lowered->items * (call->tiling.slice_bytes >> shift);
    lowered->units = lowered->items * (uint32_t)(((call->tiling.tile_bytes - 1) >> shift) + 1);
    lowered->divisor = step->divides ? call->operands.divisor : 0;
    lowered->reduces = step->reduces;
    return true;
}

bool lower_to_intranode(const struct plan *plan, uint32_t capacity, struct intranode_args *args,
                        struct intranode_lists *lists)
{
    const struct tiling *tiling = &args->call.tiling;
    /* In a premultiplied sum even a rank that only copies sends its scalar. This kernel cannot. */
    if (args->call.operands.op == OP_PREMUL_SUM)
        return false;
    if (plan->step_count > INTRANODE_STEPS || plan->extent_count || plan->has_part_ranks ||
        tiling->tile_bytes > MAX_TILE_BYTES || tiling->slice_bytes < UNIT_BYTES ||
        __builtin_popcount(tiling->slice_bytes) != 1)
        return false;
    args->message_bytes = plan->message_bytes;
    args->origins[0] = plan->input_origin;
    args->origins[1] = plan->output_origin;
    args->slice_shift = __builtin_ctz(tiling->slice_bytes);
    args->slices = (uint32_t)((tiling->tile_bytes - 1) >> args->slice_shift) + 1;
    args->direct_step = args->call.may_go_direct ? (uint32_t)(direct_step(plan) - plan->steps) : 0;
    memset(lists, 0, divide_up(capacity, 8) * sizeof *lists);
    for (uint32_t i = 0; i < plan->step_count; i++)
        if (!lower_step(plan, i, capacity, args, lists))
            return false;
    return true;
}

/* The rank's own part also goes to the peers, and so is left as it is. */
void lower_adding_to_intranode(struct launcher *launcher, const struct call *call,
                               const struct plan_iter *iter, struct intranode_args *args)
{
    const struct plan *plan = iter->plan;
    if (!plan->is_round_trip || !plan->gathers_output || plan->step_count != INTRANODE_STEPS)
        return;
    const struct part own = step_part(iter, &plan->steps[1], 0);
    args->steps[2].accumulated =
        (uintptr_t)gpu_norm_share_adding(launcher, call, (struct extent){own.output, own.bytes});
}
