#include "perf/simulation/joint_move.h"

#include <assert.h>

uint32_t link_number(const struct rank_call *call, uint32_t entry)
{
    return rank_table_link_entry(&call->planner.rank_table, entry);
}

bool link_is_network(const struct rank_call *call, uint32_t link)
{
    return !cluster_shares_node(call->cluster, call->rank, call->planner.rank_table.ranks[link]);
}

const struct chorale_lane_set *side_lanes(const struct rank_call *call, const struct side *side,
                                          uint32_t link)
{
    const struct inbox_layout *layout = &call->cluster->layout;
    return side->packs || link_is_network(call, link)
               ? &layout->net.plan_lanes[call->kind][side->lane_class]
               : &layout->lanes[side->lane_class];
}

static void add_uses(const struct rank_call *call, const struct step *step, struct cursor cursor,
                     bool sends, struct joint_move *move)
{
    const struct plan_iter iter = {&call->plan, &call->tiling, NULL,
                                   call->planner.rank_table.part_ranks, 0};
    const struct side *side = step_side(step, sends);
    assert(!call->plan.extent_count);
    for (uint32_t i = 0; i < side_end_count(side, move->items); i++) {
        uint32_t item = move->items > 1 ? i : 0;
        struct tile_range tile = move_tile_range(&iter, step, cursor, item);
        struct move_end end = tile_end(&tile, side, cursor, i);
        if (end.kind != END_LANE || tile_slice(&iter, &tile, cursor).is_skipped)
            continue;
        struct cursor at = {cursor.offset, cursor.item + item};
        move->uses[move->use_count++] = (struct lane_use){
            link_number(call, end.entry), tile_span(&iter, &tile, at).bytes, at, sends};
    }
}

void joint_move_at(const struct rank_call *call, const struct step *step, struct cursor cursor,
                   struct joint_move *move)
{
    move->items = move_items(step, cursor, call->cluster->shape.on_gpu ? MAX_FAN : 1);
    move->use_count = 0;
    add_uses(call, step, cursor, true, move);
    add_uses(call, step, cursor, false, move);
}

bool open_piece_add(const struct rank_call *call, const struct step *step,
                    const struct lane_use *use, struct open_piece *piece, uint32_t *bytes)
{
    if (use->bytes)
        piece->bytes = packed_start(piece->bytes) + use->bytes;
    if (!side_ends_piece(step, step_side(step, use->sends), &call->tiling, use->at, piece->moves++))
        return false;
    *bytes = piece->bytes;
    *piece = (struct open_piece){0};
    return true;
}
