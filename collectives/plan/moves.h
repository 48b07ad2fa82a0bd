/* Walks a step move by move. The CPU executor, the kernels and the plan checker all use this. */
#ifndef COLLECTIVES_PLAN_MOVES_H
#define COLLECTIVES_PLAN_MOVES_H

#include <chorale/device/tile.h>

#include "collectives/plan/plan.h"

/* How a plan's parts are cut. It must be the same on every rank. */
struct tiling {
    uint64_t tile_bytes; /* never 0, so that even an empty call exchanges signatures */
    uint32_t slice_bytes;
    uint32_t workers;
};

/* Starts zeroed. */
struct cursor {
    uint64_t offset; /* of the slice in its tile */
    uint32_t item;
};

enum leg_kind { LEG_NOTHING, LEG_BUFFER, LEG_LANE };

/* One source or one sink of a move. */
struct leg {
    enum leg_kind kind;
    uint32_t entry; /* of the roster */
};

/* Bytes of the message. */
struct span {
    uint64_t offset;
    uint32_t bytes;
};

CHORALE_INLINE bool cursor_is_done(struct cursor cursor, const struct tiling *tiling)
{
    return cursor.offset >= tiling->tile_bytes;
}

CHORALE_INLINE void cursor_advance(struct cursor *cursor, const struct step *step,
                                   const struct tiling *tiling, uint32_t items)
{
    cursor->item += items;
    if (cursor->item == step->items) {
        cursor->item = 0;
        cursor->offset += tiling->slice_bytes;
    }
}

CHORALE_INLINE bool side_is_single(const struct side *side)
{
    return side->routed || side->count <= 1;
}

/* Whether each item is a plain copy from one place to one other. */
CHORALE_INLINE bool step_is_paired(const struct step *step)
{
    return !step->folds && side_is_single(&step->from) && side_is_single(&step->to);
}

CHORALE_INLINE uint32_t side_limit_items(const struct side *side, uint32_t item, uint32_t most)
{
    uint32_t fresh_lanes = side->count ? side->count - item % side->count : most;
    return fresh_lanes < most ? fresh_lanes : most;
}

/* How many items the next move covers. A paired step may do up to `most` at once, as long as no
 * lane comes up twice; its leg i then belongs to item i. */
CHORALE_INLINE uint32_t move_items(const struct step *step, struct cursor cursor, uint32_t most)
{
    if (most == 1 || !step_is_paired(step))
        return 1;
    uint32_t left = step->items - cursor.item;
    most = side_limit_items(&step->from, cursor.item, left < most ? left : most);
    return side_limit_items(&step->to, cursor.item, most);
}

CHORALE_INLINE uint32_t side_leg_count(const struct side *side, uint32_t items)
{
    return side_is_single(side) ? items : side->count;
}

CHORALE_INLINE struct leg side_leg(const struct side *side, struct cursor cursor, uint32_t index)
{
    struct leg leg = {LEG_BUFFER, 0};
    if (!side->count)
        return leg;
    uint32_t member = side_is_single(side) ? (cursor.item + index) % side->count : index;
    leg.entry = side->first + member;
    if (member != side->self || side->own == OWN_LANE)
        leg.kind = LEG_LANE;
    else if (side->own == OWN_NOTHING)
        leg.kind = LEG_NOTHING;
    return leg;
}

/* Whether item `index` of a move does nothing, because its data stays where it is. */
CHORALE_INLINE bool move_skips(const struct step *step, struct cursor cursor, uint32_t index)
{
    return step_is_paired(step) && (side_leg(&step->from, cursor, index).kind == LEG_NOTHING ||
                                    side_leg(&step->to, cursor, index).kind == LEG_NOTHING);
}

/* The bytes that item `index` of a move covers. If there are none, its lanes still take a piece. */
CHORALE_INLINE struct span move_span(const struct plan *plan, const struct step *step,
                                     const struct tiling *tiling, uint32_t worker,
                                     struct cursor cursor, uint32_t index)
{
    uint64_t part = step->first_part + (uint64_t)(cursor.item + index) * step->part_stride;
    uint64_t within_part = worker * tiling->tile_bytes + cursor.offset;
    struct span span;
    span.offset = part * plan->part_bytes + within_part;
    uint64_t bytes = chorale_bytes_within(cursor.offset, tiling->slice_bytes, tiling->tile_bytes);
    bytes = chorale_bytes_within(within_part, bytes, plan->part_bytes);
    span.bytes = (uint32_t)chorale_bytes_within(span.offset, bytes, plan->message_bytes);
    return span;
}

#endif
