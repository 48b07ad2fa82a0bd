#include "collectives/cpu/step.h"

#include <string.h>

#include "collectives/cpu/reduce.h"
#include "collectives/cpu/widen.h"
#include "collectives/exec/diagnose.h"

#define NOT_READY UINT32_MAX

_Static_assert(MAX_NODE_RANKS <= REDUCE_MAX_SOURCES, "one reduction takes a whole node");

struct move {
    const struct step *step;
    struct cursor cursor;
    struct tile_range tile;
    struct slice_range slice;
    uint32_t shifts[2]; /* of the sources and of the sinks; see transform_shift() */
    struct chorale_signature signature;
    bool uses_shared_slot;
};

static struct slice_span span_of(const struct move *move, bool sends)
{
    return (struct slice_span){0, move->slice.bytes >> move->shifts[sends]};
}

static bool is_to_another_core(const struct chorale_link *link)
{
    return !chorale_link_is_network(link) && link->inbox != link->outbox;
}

/* The address of a ready lane's piece: in the lane's own slot, a spare slot or a shared slot. */
static char *locate_piece(struct run *run, const struct move *move, const struct chorale_link *link,
                          struct held_slot *held)
{
    const struct exec_context *ctx = run->ctx;
    const struct inbox_layout *layout = &ctx->layout;
    const struct chorale_lane *lane = &held->shared.lane;
    bool sends = lane->sends;
    held->spare_slots = is_to_another_core(link)
                            ? &run->spare_slots[ctx->job.topology.domains.local_rank_of[link->peer]]
                            : NULL;
    if (!held->spare_slots)
        return held->shared.state ? shared_lane_slice(&held->shared, span_of(move, sends))
                                  : chorale_lane_slot(lane);
    if (!sends)
        held->location = (uint32_t)chorale_lane_header(lane)->place;
    else if (move->uses_shared_slot)
        held->location = shared_slots_next(&run->shared_slots, layout, move->step->to.lane_class);
    else
        held->location = spare_slots_peek(held->spare_slots);
    if (held->location >= FIRST_SHARED_SLOT)
        return links_shared_memory(&ctx->links, sends ? ctx->job.rank : link->peer) +
               shared_slot_offset(layout, held->location);
    return held->location == NO_SPARE_SLOT
               ? chorale_lane_slot(lane)
               : spare_slot_address(layout, link, (uint8_t)held->location);
}

/* The entry's shared link, or NULL if it has lanes of the ordinary kind. */
static const struct shared_link *find_shared_link(const struct run *run, uint32_t entry)
{
    const struct shared_link *links = run->shared_lanes.links;
    return links && links[entry].states ? &links[entry] : NULL;
}

/* Opens the lane of one end. Returns its piece, or NULL if the lane is not ready or the signatures
 * differ. */
static char *hold_slot(struct run *run, const struct move *move, const struct chorale_link *link,
                       const struct shared_link *shared, bool sends, uint64_t *scale)
{
    const struct side *side = sends ? &move->step->to : &move->step->from;
    struct held_slot *held = &run->held[run->held_count++];
    struct chorale_lane *lane = &held->shared.lane;
    if (shared) {
        held->shared = shared_lane_open(&run->shared_lanes, shared, side->lane_class, 0, sends);
    } else {
        *lane = chorale_lane_open(link, &run->ctx->layout.lanes[side->lane_class], 0, sends);
        held->shared.state = NULL;
    }
    if (!(shared ? shared_lane_ready(&held->shared, 0) : chorale_lane_ready(lane))) { /* S1 or R1 */
        run_note_wait(run, link->peer, sends);
        return NULL;
    }
    const struct chorale_slot_header *header = chorale_lane_header(lane);
    char *slot = locate_piece(run, move, link, held);
    if (sends || move->cursor.offset)
        return slot;
    if (!chorale_signature_equal(header->signature, move->signature)) {
        diagnose_mismatch(&run->ctx->job, link->peer, move->signature, header->signature);
        return NULL;
    }
    if (move->step->scales)
        *scale = header->note;
    return slot;
}

/* The receiver is polling the header's cache line, so all stores to it come together. */
static void release_slot(struct run *run, const struct move *move, struct held_slot *held)
{
    struct chorale_lane *lane = &held->shared.lane;
    struct chorale_slot_header *header = chorale_lane_header(lane);
    const struct slice_span span = span_of(move, lane->sends);
    if (held->spare_slots && lane->sends)
        header->place =
            move->uses_shared_slot ? held->location : spare_slots_pop(held->spare_slots); /* T1 */
    else if (held->spare_slots && held->location < FIRST_SHARED_SLOT)
        spare_slots_push(held->spare_slots, (uint8_t)held->location); /* T2 */
    if (lane->sends && !move->cursor.offset)
        chorale_lane_sign(lane, move->signature, run->self.scale);
    chorale_semaphore_fence(); /* S2 or R2 */
    if (!held->shared.state) {
        chorale_notice_send(run->sink, chorale_lane_advance(lane, span.bytes));
        return;
    }
    const struct side *side = lane->sends ? &move->step->to : &move->step->from;
    bool ends_piece =
        side_ends_piece(move->step, side, &run->tiling, move->cursor, held->shared.moves);
    struct chorale_notice notice = shared_lane_advance(&held->shared, 0, span, ends_piece);
    if (ends_piece)
        shared_lane_arrive(run->sink, held->shared.state, notice);
}

/* The part of a peer's buffer that stands for its lane, or 0 if that is not ready at `offset`. */
static uint64_t locate_direct(const struct run *run, const struct step *step,
                              const struct chorale_link *link, uint64_t offset)
{
    const struct buffer_addresses *theirs = &run->addresses[link->peer];
    if (step == direct_step(&run->plan) || direct_only_routes(&run->plan))
        return theirs->source;
    if (chorale_semaphore_read(&direct_header_in(&run->self, link->inbox)->produced) > offset)
        return theirs->sink;
    run_note_wait(run, link->peer, false);
    return 0;
}

/* Appends an address, but keeps local sinks at the front. */
static void list_address(struct run *run, char **addresses, uint32_t count, char *address,
                         bool is_local_sink)
{
    uint32_t index = is_local_sink ? run->local_sinks++ : count;
    addresses[count] = addresses[index];
    addresses[index] = address;
}

/* Lists the addresses of one side in the run. Returns how many, or NOT_READY. */
static uint32_t resolve_side(struct run *run, const struct move *move, bool sends)
{
    const struct side *side = sends ? &move->step->to : &move->step->from;
    const struct tile_range *tile = &move->tile;
    uint32_t count = 0;
    char *shared_slot = NULL;
    for (uint32_t i = 0; i < side_end_count(side, 1); i++) {
        struct move_end end = tile_end(tile, side, move->cursor, i);
        if (end.kind == END_NOTHING ||
            (end.kind == END_LANE && sends && run->phase == PHASE_DIRECT))
            continue;
        const struct shared_link *shared = find_shared_link(run, end.entry);
        const struct chorale_link *link =
            shared ? &shared->link : &run->ctx->link_table.table[end.entry];
        const uint64_t offset = move->cursor.offset >> move->shifts[sends];
        uint64_t start = sends ? run->self.output + tile->output
                               : run->self.input + (tile->input >> move->shifts[sends]);
        uint64_t scale = run->self.scale;
        char *slot = NULL;
        if (end.kind == END_LANE && run->phase == PHASE_DIRECT) {
            start = locate_direct(run, move->step, link, move->cursor.offset);
            if (!start)
                return NOT_READY;
            scale = run->addresses[link->peer].scale;
        } else if (end.kind == END_LANE) {
            slot = hold_slot(run, move, link, shared, sends, &scale);
            if (!slot)
                return NOT_READY;
        }
        if (sends && move->uses_shared_slot && slot && is_to_another_core(link)) {
            shared_slot = slot; /* the same for all peers */
            continue;
        }
        if (sends && end.kind == END_BUFFER)
            run->output = chorale_address(start + offset);
        if (!sends && move->step->scales && move->cursor.offset == 0 && !tile->is_missing)
            run->scales[i] = scale;
        list_address(run, sends ? run->sinks : run->sources, count++,
                     slot ? slot : chorale_address(start + offset),
                     sends && (!slot || !is_to_another_core(link)));
    }
    if (shared_slot)
        list_address(run, run->sinks, count++, shared_slot, false);
    return count;
}

static uint32_t divisor_of(const struct run *run, const struct step *step)
{
    return step->divides && run->call->op == CHORALE_AVG ? run->ctx->job.size : 0;
}

static void gather(const struct run *run, uint32_t bytes)
{
    for (uint32_t done = 0, part; done < bytes; done += part) {
        part = bytes - done;
        const char *from =
            transform_gather(&run->transform, (uintptr_t)run->sources[0] + done, &part);
        memcpy(run->sinks[0] + done, from, part);
    }
}

/* Returns false for a move that is only a copy. */
__attribute__((noinline)) static bool transform(const struct run *run, const struct step *step,
                                                uint32_t bytes, uint32_t source_count,
                                                uint32_t sink_count)
{
    const char *adding_sink = run->transform.adds ? run->output : NULL;
    if ((uintptr_t)run->sources[0] >= GATHERED_INPUT)
        gather(run, bytes);
    else if (step->reduces || adding_sink)
        sum_to_float32(
            &(struct reduce_args){step->scales ? run->transform.input_type : CHORALE_FLOAT32,
                                  CHORALE_SUM, divisor_of(run, step),
                                  (const char *const *)run->sources, NULL, source_count, run->sinks,
                                  sink_count, bytes},
            adding_sink);
    else
        return false;
    return true;
}

static void copy_or_reduce(struct run *run, const struct move *move, uint32_t source_count,
                           uint32_t sink_count)
{
    const struct step *step = move->step;
    uint32_t bytes = span_of(move, true).bytes;
    struct store_policy *policy =
        move->uses_shared_slot ? &run->shared_slots.store_policy : &run->store_policy;
    const struct call *call = run->call;
    if (!step->reduces) {
        for (uint32_t i = run->local_sinks; i < sink_count; i++)
            store_policy_copy(policy, run->sinks[i], run->sources[0], bytes, true);
        for (uint32_t i = 0; i < run->local_sinks; i++) {
            if (run->sinks[i] == run->sources[0])
                continue;
            if (run->streams_output && run->sinks[i] == run->output)
                store_policy_stream(run->sinks[i], run->sources[0], bytes);
            else
                reduce_copy_result(call, run->sinks[i], run->sources[0], bytes);
        }
        return;
    }
    /* Whether to reduce into the local sinks only, and copy from there to other cores. Copy steps
     * time the lanes' store policy, but shared slots may see only reductions, which must then do
     * the timing. */
    bool copies_after = move->uses_shared_slot ? store_policy_has_choice(bytes)
                                               : store_policy_streams(policy, bytes);
    uint32_t reduced_sinks = run->local_sinks && copies_after ? run->local_sinks : sink_count;
    reduce_for_call(call, &(struct reduce_args){.op = step_op(step, call->op),
                                                .divisor = divisor_of(run, step),
                                                .sources = (const char *const *)run->sources,
                                                .scales = run->scales,
                                                .source_count = source_count,
                                                .sinks = run->sinks,
                                                .sink_count = reduced_sinks,
                                                .bytes = bytes});
    for (uint32_t i = reduced_sinks; i < sink_count; i++)
        store_policy_copy(policy, run->sinks[i], run->sinks[0], bytes, move->uses_shared_slot);
}

static bool try_move(struct run *run, const struct step *step, struct cursor cursor)
{
    struct tile_range tile = move_tile_range(&run->iter, step, cursor, 0);
    struct slice_range slice = tile_slice(&run->iter, &tile, cursor);
    struct move move = {step,
                        cursor,
                        tile,
                        slice,
                        {0, 0},
                        signature_of_part(run->self.signature, tile.part_bytes),
                        run->phase == PHASE_STAGED && !tile.is_missing &&
                            shared_slots_apply(run->ctx, &step->to)};
    if (move.slice.is_skipped)
        return true;
    const bool is_transformed = run->call->is_transformed;
    for (size_t sends = 0; is_transformed && sends < LENGTH(move.shifts); sends++)
        move.shifts[sends] = transform_shift(&run->transform, step, sends);
    run->held_count = run->local_sinks = 0;
    run->output = NULL;
    uint32_t source_count = resolve_side(run, &move, false);
    uint32_t sink_count = source_count == NOT_READY ? NOT_READY : resolve_side(run, &move, true);
    if (sink_count == NOT_READY)
        return false;
    if (slice.bytes &&
        !(is_transformed && transform(run, step, slice.bytes, source_count, sink_count)))
        copy_or_reduce(run, &move, source_count, sink_count);
    for (uint32_t i = run->held_count; i--;) /* sinks first: peers are waiting for those */
        release_slot(run, &move, &run->held[i]);
    if (move.uses_shared_slot)
        run->shared_slots.uses[step->to.lane_class]++;
    return true;
}

/* Flattened, so that each side is compiled for its own direction. */
__attribute__((flatten)) bool run_advance_step(struct run *run, const struct step *step,
                                               struct cursor *cursor)
{
    for (bool moved = false;; moved = true) {
        struct cursor end = *cursor;
        cursor_advance(&end, step, &run->tiling, 1);
        if ((step->follows && !cursor_has_reached(run->cursors[0], end)) ||
            !try_move(run, step, *cursor))
            return moved;
        *cursor = end;
        if (end.item == 0)
            return true;
    }
}
