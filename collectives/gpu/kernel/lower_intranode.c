/* Lowers a plan to the arguments of intranode.cu. */
#include "collectives/gpu/kernel/lower.h"

#define MAX_TILE_BYTES GIB /* so that offsets and counts of units fit in 32 bits */

static void add_end(struct intranode_side *side, struct move_end end)
{
    if (end.kind != END_NOTHING)
        side->move_ends |= (uint64_t)(end.kind == END_LANE ? end.entry : INTRANODE_BUFFER)
                           << 8 * side->count++;
}

static void add_item(const struct step *step, uint32_t item, struct intranode_step *lowered)
{
    const struct side *sides[] = {&step->from, &step->to};
    struct cursor cursor = {0, item};
    if (step_skips_item(step, cursor, 0))
        return;
    uint64_t part = step_part_index(step, item);
    lowered->parts |= part << 8 * lowered->items++;
    for (size_t i = 0; i < LENGTH(sides); i++) {
        lowered->sides[i].lane_class = sides[i]->lane_class;
        for (uint32_t end = 0; end < side_end_count(sides[i], 1); end++)
            add_end(&lowered->sides[i], side_end(sides[i], cursor, end));
    }
}

/* A step fits if one move covers all its items, it waits for no other step, and any reduction is a
 * plain sum. A unit is what one warp moves at a time. */
static bool lower_step(const struct step *step, const struct call_args *call,
                       struct intranode_step *lowered)
{
    uint32_t items = step->parts.items;
    if (step->follows || move_items(step, (struct cursor){0}, INTRANODE_RANKS) != items ||
        (step->reduces && !operands_are_common_sum(&call->operands)))
        return false;
    for (uint32_t item = 0; item < items; item++)
        add_item(step, item, lowered);
    /* A reduction loads from every rank, so its unit is divided by their number, rounded up to 2, 4
     * or 8. It then has as many loads in flight as a copy. */
    uint32_t ranks_shift = call->size > 4 ? 3 : call->size > 2 ? 2 : 1;
    uint32_t shift = __builtin_ctz(UNIT_BYTES) - (step->reduces ? ranks_shift : 0);
    lowered->unit_shift = shift;
    lowered->slice_units = lowered->items * (call->tiling.slice_bytes >> shift);
    lowered->units = lowered->items * (uint32_t)(((call->tiling.tile_bytes - 1) >> shift) + 1);
    lowered->divisor = step->divides ? call->operands.divisor : 0;
    lowered->reduces = step->reduces;
    return true;
}

bool lower_to_intranode(const struct plan *plan, struct intranode_args *args)
{
    const struct tiling *tiling = &args->call.tiling;
    /* In a premultiplied sum even a rank that only copies sends its scalar. This kernel cannot. */
    if (args->call.operands.op == OP_PREMUL_SUM)
        return false;
    if (args->call.size > INTRANODE_RANKS || plan->step_count > INTRANODE_STEPS ||
        plan->extent_count || plan->has_part_ranks || tiling->tile_bytes > MAX_TILE_BYTES ||
        tiling->slice_bytes < UNIT_BYTES || __builtin_popcount(tiling->slice_bytes) != 1)
        return false;
    args->message_bytes = plan->message_bytes;
    args->origins[0] = plan->input_origin;
    args->origins[1] = plan->output_origin;
    args->slice_shift = __builtin_ctz(tiling->slice_bytes);
    args->slices = (uint32_t)((tiling->tile_bytes - 1) >> args->slice_shift) + 1;
    args->direct_step = args->call.may_go_direct ? (uint32_t)(direct_step(plan) - plan->steps) : 0;
    for (uint32_t i = 0; i < plan->step_count; i++)
        if (!lower_step(&plan->steps[i], &args->call, &args->steps[i]))
            return false;
    return true;
}
