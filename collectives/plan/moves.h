/* Iterates over the moves of a step. The CPU executor, the kernels and the plan checker all use
 * this header, so they cut a message alike. */
#ifndef COLLECTIVES_PLAN_MOVES_H
#define COLLECTIVES_PLAN_MOVES_H

#include <chorale/device/detail/tile.h>

#include "collectives/plan/plan.h"
#include "lib/names.h"

/* The smallest tile that is worth a worker of its own. */
#define MIN_TILE_BYTES 2048

/* How a plan's parts are cut. The two ends of a lane must arrive at the same pieces. */
struct tiling {
    uint64_t tile_bytes;     /* never 0, so that even an empty call exchanges signatures */
    uint64_t min_part_bytes; /* smaller variable-count parts were already sent as packets */
    uint32_t slice_bytes;
    uint16_t workers;
    uint16_t moves_per_piece; /* on a side that packs; 0 if the job has no network link */
};

/* What one worker needs to iterate over a plan. All of it lies in the executor's memory. */
struct plan_iter {
    const struct plan *plan;
    const struct tiling *tiling;
    const struct extent *extents;
    const uint32_t *part_ranks;
    uint32_t worker;
};

/* A worker's position in a step: slice by slice, and within a slice item by item. Starts zeroed. */
struct cursor {
    uint64_t offset; /* of the slice in its tile */
    uint32_t item;
};

enum move_end_kind { END_NOTHING, END_BUFFER, END_LANE };

/* One source or one sink of a move. */
struct move_end {
    enum move_end_kind kind;
    uint32_t entry; /* of the rank table */
};

/* One part's place in the user's buffers. An offset is meaningless for a buffer that the step does
 * not touch. */
struct part {
    uint64_t input, output; /* offsets */
    uint64_t bytes;
    bool exists;
};

/* One worker's tile of one item. */
struct tile_range {
    uint64_t start, bytes;  /* within the part */
    uint64_t input, output; /* offsets of that start */
    uint64_t part_bytes;
    bool is_skipped; /* the part does not exist, or its data stays where it is */
    bool is_missing; /* the part does not exist */
};

/* One slice of a tile. Unless it is skipped, it takes a piece in each lane even if it has no
 * bytes. */
struct slice_range {
    uint32_t bytes;
    bool is_skipped;
};

CHORALE_INLINE bool cursor_is_done(struct cursor cursor, const struct tiling *tiling)
{
    return cursor.offset >= tiling->tile_bytes;
}

CHORALE_INLINE void cursor_advance(struct cursor *cursor, const struct step *step,
                                   const struct tiling *tiling, uint32_t items)
{
    cursor->item += items;
    if (cursor->item == step->parts.items) {
        cursor->item = 0;
        cursor->offset += tiling->slice_bytes;
    }
}

/* Whether each item has only one end on this side. */
CHORALE_INLINE bool side_is_single(const struct side *side)
{
    return side->routing || side->count <= 1;
}

/* Whether each item is a plain copy from one place to one other. */
CHORALE_INLINE bool step_is_paired(const struct step *step)
{
    return !step->reduces && side_is_single(&step->from) && side_is_single(&step->to);
}

/* The operator that a step applies. One step scales the inputs, and the others just add. */
CHORALE_INLINE uint32_t step_op(const struct step *step, uint32_t op)
{
    return op == OP_PREMUL_SUM && !step->scales ? CHORALE_SUM : op;
}

/* Limits a move that starts at `item`, so that it uses no member of the side twice. */
CHORALE_INLINE uint32_t side_limit_items(const struct side *side, uint32_t item, uint32_t max_items)
{
    if (side->items_per_member)
        return 1;
    uint32_t fresh_lanes = side->count ? side->count - item % side->count : max_items;
    return fresh_lanes < max_items ? fresh_lanes : max_items;
}

/* How many items the next move covers. A paired step may do up to `max_items` at once, as long as
 * no lane is used twice; end i of each side then belongs to item i. */
CHORALE_INLINE uint32_t move_items(const struct step *step, struct cursor cursor,
                                   uint32_t max_items)
{
    if (max_items == 1 || !step_is_paired(step))
        return 1;
    uint32_t left = step->parts.items - cursor.item;
    max_items = side_limit_items(&step->from, cursor.item, left < max_items ? left : max_items);
    return side_limit_items(&step->to, cursor.item, max_items);
}

CHORALE_INLINE uint32_t side_end_count(const struct side *side, uint32_t items)
{
    return side_is_single(side) ? items : side->count;
}

CHORALE_INLINE struct move_end side_member(const struct side *side, uint32_t member)
{
    struct move_end end = {END_BUFFER, side->first + member + (member >= side->gap - 1u)};
    if (member != side->self || side->self_mode == SELF_LANE)
        end.kind = END_LANE;
    else if (side->self_mode == SELF_NOTHING)
        end.kind = END_NOTHING;
    return end;
}

/* The member of a routed side whose turn it is. */
CHORALE_INLINE uint32_t side_route(const struct side *side, uint32_t turn)
{
    if (side->routing >= ROUTE_AFTER_SELF)
        turn = side->self + (side->routing == ROUTE_AFTER_SELF ? turn : side->count - turn);
    return turn % side->count;
}

/* The member of a routed side that has the item. */
CHORALE_INLINE uint32_t side_route_item(const struct side *side, uint32_t item)
{
    return side_route(side, side->items_per_member ? item / side->items_per_member : item);
}

/* How many of a step's `items` each lane of the side carries. */
CHORALE_INLINE uint32_t side_lane_items(const struct side *side, uint32_t items)
{
    return side->routing ? items / side->count : items;
}

/* How many items come before this one on its lane. */
CHORALE_INLINE uint32_t side_lane_position(const struct side *side, uint32_t item)
{
    return side->items_per_member ? item % side->items_per_member : side_lane_items(side, item);
}

CHORALE_INLINE struct move_end side_end(const struct side *side, struct cursor cursor,
                                        uint32_t index)
{
    struct move_end buffer = {END_BUFFER, 0};
    if (!side->count)
        return buffer;
    return side_member(side,
                       side_is_single(side) ? side_route_item(side, cursor.item + index) : index);
}

CHORALE_INLINE bool side_packs(const struct side *side, const struct tiling *tiling)
{
    return side->packs && tiling->moves_per_piece > 1;
}

/* Whether the move of `item` at `offset` is the last of its piece, in which `moves` came before it.
 * That depends on no size, so all lanes of a side end their pieces together. If one ran ahead, its
 * receiver could wait for a piece that cannot be filled until that lane is drained. */
CHORALE_INLINE bool side_ends_piece(const struct step *step, const struct side *side,
                                    const struct tiling *tiling, struct cursor at, uint32_t moves)
{
    if (!side_packs(side, tiling) || moves + 1 == tiling->moves_per_piece)
        return true;
    uint32_t run = side->items_per_member ? side->items_per_member : 1, next = at.item + 1;
    if (side->routing && next % run == 0)
        next += (side->count - 1) * run;
    return next >= step->parts.items && at.offset + tiling->slice_bytes >= tiling->tile_bytes;
}

/* Whether the data of item `index` of a move stays where it is. */
CHORALE_INLINE bool step_skips_item(const struct step *step, struct cursor cursor, uint32_t index)
{
    return step_is_paired(step) && (side_end(&step->from, cursor, index).kind == END_NOTHING ||
                                    side_end(&step->to, cursor, index).kind == END_NOTHING);
}

/* Where a side goes round a ring, the parts follow its members. */
CHORALE_INLINE uint32_t step_part_index(const struct step *step, uint32_t item)
{
    const struct side *side = step->to.count ? &step->to : &step->from;
    if (side->routing >= ROUTE_AFTER_SELF)
        item = side_route(side, item);
    return step->parts.first_part + item * step->parts.part_stride;
}

CHORALE_INLINE struct part step_part(const struct plan_iter *iter, const struct step *step,
                                     uint32_t item)
{
    const struct plan *plan = iter->plan;
    struct part part = {0, 0, 0, false};
    uint32_t index = step_part_index(step, item);
    if (plan->has_part_ranks && (index = iter->part_ranks[index]) == NO_PART_RANK)
        return part;
    if (plan->extent_count) {
        struct extent in = iter->extents[index],
                      out = iter->extents[plan->first_output_extent + index];
        part.input = in.offset;
        part.output = out.offset;
        part.bytes = step->from.count ? out.bytes : in.bytes;
    } else {
        part.input = part.output = index * plan->part_bytes;
        part.bytes = chorale_bytes_within(part.input, plan->part_bytes, plan->message_bytes);
    }
    part.input -= plan->input_origin;
    part.output -= plan->output_origin;
    part.exists = part.bytes >= iter->tiling->min_part_bytes;
    return part;
}

/* A variable-count part is cut by its own size, which is all that the other end knows. */
CHORALE_INLINE uint64_t variable_tile_bytes(uint64_t part_bytes, uint32_t workers)
{
    uint64_t stride = chorale_tile_stride(part_bytes, workers);
    return stride < MIN_TILE_BYTES ? MIN_TILE_BYTES : stride;
}

CHORALE_INLINE uint64_t part_tile_bytes(const struct plan_iter *iter, uint64_t part_bytes)
{
    return iter->plan->extent_count ? variable_tile_bytes(part_bytes, iter->tiling->workers)
                                    : iter->tiling->tile_bytes;
}

/* The worker's tile of item `index` of a move. It is the same in every slice. */
CHORALE_INLINE struct tile_range move_tile_range(const struct plan_iter *iter,
                                                 const struct step *step, struct cursor cursor,
                                                 uint32_t index)
{
    struct tile_range tile;
    struct part part = step_part(iter, step, cursor.item + index);
    uint64_t tile_bytes = part_tile_bytes(iter, part.bytes);
    tile.start = iter->worker * tile_bytes;
    tile.bytes = chorale_bytes_within(tile.start, tile_bytes, part.bytes);
    tile.input = part.input + tile.start;
    tile.output = part.output + tile.start;
    tile.part_bytes = part.bytes;
    tile.is_missing = !part.exists;
    bool packs = side_packs(&step->from, iter->tiling) || side_packs(&step->to, iter->tiling);
    tile.is_skipped = (tile.is_missing && !packs) || step_skips_item(step, cursor, index);
    return tile;
}

/* End `index` of a move. The move of a missing part still counts on a side that packs, because
 * it may end a piece. It takes no lane on a side that does not, where it stands as an empty access
 * to the buffer. */
CHORALE_INLINE struct move_end tile_end(const struct tile_range *tile, const struct side *side,
                                        struct cursor cursor, uint32_t index)
{
    struct move_end end = side_end(side, cursor, index);
    if (tile->is_missing && !side->packs && end.kind == END_LANE)
        end.kind = END_BUFFER;
    return end;
}

/* Empty slices of a variable-count part are skipped, except for the first, which carries the
 * signature. Workers that share lanes must all skip the same ones, so they follow the first. */
CHORALE_INLINE struct slice_range tile_slice(const struct plan_iter *iter,
                                             const struct tile_range *tile, struct cursor cursor)
{
    struct slice_range slice;
    slice.bytes =
        (uint32_t)chorale_bytes_within(cursor.offset, iter->tiling->slice_bytes, tile->bytes);
    slice.is_skipped = tile->is_skipped;
    if (!iter->plan->extent_count || slice.bytes)
        return slice;
    if (iter->tiling->moves_per_piece)
        slice.is_skipped |=
            cursor.offset && (cursor.offset >= tile->part_bytes ||
                              cursor.offset >= part_tile_bytes(iter, tile->part_bytes));
    else
        slice.is_skipped |= iter->worker || cursor.offset;
    return slice;
}

/* Where the workers share a lane, their slices lie side by side. */
struct slice_span {
    uint32_t start; /* of this worker's */
    uint32_t bytes; /* of all */
};

CHORALE_INLINE struct slice_span tile_span(const struct plan_iter *iter,
                                           const struct tile_range *tile, struct cursor cursor)
{
    uint64_t tile_bytes = part_tile_bytes(iter, tile->part_bytes);
    uint64_t full_tiles = tile->part_bytes / tile_bytes;
    uint64_t rest = tile->part_bytes - full_tiles * tile_bytes;
    uint64_t full = chorale_bytes_within(cursor.offset, iter->tiling->slice_bytes, tile_bytes);
    struct slice_span span;
    span.start = (uint32_t)(iter->worker * full);
    span.bytes = (uint32_t)(full_tiles * full +
                            chorale_bytes_within(cursor.offset, iter->tiling->slice_bytes, rest));
    return span;
}

/* In a piece, each move's bytes start on a multiple of this, so that they can be moved as vectors.
 */
#define PACKED_ALIGNMENT 16

CHORALE_INLINE uint32_t packed_start(uint32_t bytes_before)
{
    return (bytes_before + PACKED_ALIGNMENT - 1) & ~(PACKED_ALIGNMENT - 1u);
}

/* Whether a move of a step that `follows`, ending at `end`, may run once step 0 is at `lead`. */
CHORALE_INLINE bool cursor_has_reached(struct cursor lead, struct cursor end)
{
    return lead.offset > end.offset || (lead.offset == end.offset && lead.item >= end.item);
}

#endif
