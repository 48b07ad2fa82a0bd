#include "collectives/cpu/run.h"

#include <string.h>

#include "collectives/cpu/reduce.h"
#include "collectives/exec/diagnose.h"

#define NOT_READY UINT32_MAX

_Static_assert(MAX_NODE_RANKS <= REDUCE_MOST_SOURCES, "one fold takes a whole node");

void run_init(struct exec_context *ctx, const chorale_notice_sink *sink, struct run *run)
{
    const struct inbox_layout *layout = &ctx->layout;
    run->ctx = ctx;
    run->sink = sink;
    run->process = host_process_token();
    run->walk =
        (struct plan_iter){&run->plan, &run->tiling, NULL, ctx->planner.rank_table.part_ranks, 0};
    run->self.mailboxes_offset = layout->lanes_bytes;
    run->store_policy.slots =
        layout->lanes[LANES_UP].depth * (uint32_t)max_u64(ctx->job.topology.largest_node - 1, 1);
    run->board.store_policy =
        (struct store_policy){.slots = layout->lanes[LANES_UP].depth, .has_many_readers = true};
    for (uint32_t peer = 0; peer < LENGTH(run->spare_slots); peer++)
        spare_slots_init(layout, &run->spare_slots[peer]);
}

/* Programs repeat their calls, and planning is a good part of a small one. */
static chorale_status prepare_plan(struct run *run, const struct call *call)
{
    struct exec_context *ctx = run->ctx;
    struct chorale_signature signature = signature_of_call(call);
    uintptr_t distance = (uintptr_t)call->input - (uintptr_t)call->output;
    if (run->has_plan && !call->extents && distance == run->planned_distance &&
        chorale_signature_equal(signature, run->planned_signature))
        return CHORALE_OK;
    run->has_plan = true;
    run->planned_signature = signature;
    run->planned_distance = distance;
    plan_call(&ctx->planner, call, &run->plan);
    run->tiling = inbox_tiling(&ctx->layout, &run->plan);
    /* In place, it has just been read anyway. */
    run->streams_output = distance && run->plan.message_bytes >= ctx->job.settings.stream_bytes;
    return link_table_require_plan(&ctx->link_table, &run->plan);
}

chorale_status run_start(struct run *run, const struct call *call, uint64_t earlier_calls)
{
    struct exec_context *ctx = run->ctx;
    chorale_status status = prepare_plan(run, call);
    run->call = call;
    run->tiling.slice_bytes = ctx->layout.lanes[LANES_UP].slot_bytes;
    run->walk.extents = call->extents;
    run->self.input = (uintptr_t)call->input;
    run->self.output = (uintptr_t)call->output;
    run->self.signature = signature_numbered(run->planned_signature, earlier_calls);
    run->self.earlier_calls = earlier_calls;
    run->self.scale = call->scale.bits;
    if (call->scale.address)
        memcpy(&run->self.scale, call->scale.address, chorale_type_bytes(call->type));
    for (uint32_t i = 0; i < run->plan.step_count; i++)
        run->cursors[i] = (struct cursor){0};
    run->way = WAY_LANES;
    if (status == CHORALE_OK && exec_find_keys(ctx, call, &run->plan, &run->self.keys))
        run_offer(run);
    return status;
}

struct move {
    const struct step *step;
    struct cursor cursor;
    struct tile_range tile_range;
    struct slice_range span;
    struct chorale_signature signature;
    bool uses_board;
};

static bool is_to_another_core(const struct chorale_link *link)
{
    return !link->posted && link->inbox != link->outbox;
}

/* Where the piece of a lane that is ready lies. */
static char *locate(struct run *run, const struct move *move, const struct chorale_link *link,
                    struct claim *claim)
{
    const struct exec_context *ctx = run->ctx;
    const struct inbox_layout *layout = &ctx->layout;
    bool sends = claim->lane.sends;
    claim->spare_slots =
        layout->spare_slots && is_to_another_core(link) ? &run->spare_slots[link->peer] : NULL;
    if (!claim->spare_slots)
        return chorale_lane_slot(&claim->lane);
    if (!sends)
        claim->place = (uint32_t)chorale_lane_header(&claim->lane)->place;
    else if (move->uses_board)
        claim->place = board_next_spot(&run->board, layout, move->step->to.lane_class);
    else
        claim->place = spare_slots_peek(claim->spare_slots);
    if (claim->place >= FIRST_SPOT)
        return (sends ? ctx->links.board : ctx->links.peers[link->peer].board.address) +
               spot_offset(layout, claim->place);
    return claim->place == NO_SPARE_SLOT ? chorale_lane_slot(&claim->lane)
                                         : spare_slot_address(layout, link, (uint8_t)claim->place);
}

/* Opens a leg's lane. Gives its slot, or NULL if that is not ready or the calls do not match. */
static char *claim_slot(struct run *run, const struct move *move, const struct chorale_link *link,
                        bool sends, uint64_t *scale)
{
    const struct side *side = sends ? &move->step->to : &move->step->from;
    struct claim *claim = &run->claims[run->claim_count++];
    struct chorale_lane *lane = &claim->lane;
    *lane = chorale_lane_open(link, &run->ctx->layout.lanes[side->lane_class], 0, sends);
    if (!chorale_lane_ready(lane)) { /* S1 or R1 */
        run_note_wait(run, link->peer, sends);
        return NULL;
    }
    const struct chorale_slot_header *header = chorale_lane_header(lane);
    char *slot = locate(run, move, link, claim);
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
static void pass_slot(struct run *run, const struct move *move, struct claim *claim)
{
    struct chorale_lane *lane = &claim->lane;
    struct chorale_slot_header *header = chorale_lane_header(lane);
    if (claim->spare_slots && lane->sends)
        header->place =
            move->uses_board ? claim->place : spare_slots_give(claim->spare_slots); /* T1 */
    else if (claim->spare_slots && claim->place < FIRST_SPOT)
        spare_slots_take(claim->spare_slots, (uint8_t)claim->place); /* T2 */
    if (lane->sends && !move->cursor.offset)
        chorale_lane_sign(lane, move->signature, run->self.scale);
    chorale_semaphore_fence(); /* S2 or R2 */
    chorale_notice_send(run->sink, chorale_lane_advance(lane, move->span.bytes));
}

static void list_address(struct run *run, char **addresses, uint32_t count, char *address,
                         bool is_near_sink)
{
    uint32_t place = is_near_sink ? run->near_sinks++ : count;
    addresses[count] = addresses[place];
    addresses[place] = address;
}

/* Lists the addresses of one side. Returns how many, or NOT_READY. */
static uint32_t claim_side(struct run *run, const struct move *move, bool sends)
{
    const struct side *side = sends ? &move->step->to : &move->step->from;
    const struct tile_range *tile_range = &move->tile_range;
    uint32_t count = 0;
    char *spot = NULL;
    for (uint32_t i = 0; i < side_end_count(side, 1); i++) {
        struct move_end move_end = side_end(side, move->cursor, i);
        if (move_end.kind == END_NOTHING ||
            (move_end.kind == END_LANE && sends && run->way == WAY_DIRECT))
            continue;
        const struct chorale_link *link = &run->ctx->link_table.table[move_end.entry];
        uint64_t tile =
            sends ? run->self.output + tile_range->output : run->self.input + tile_range->input;
        uint64_t scale = run->self.scale;
        char *slot = NULL;
        if (move_end.kind == END_LANE && run->way == WAY_DIRECT) {
            tile = run_locate_direct(run, move->step, link, move->cursor.offset);
            if (!tile)
                return NOT_READY;
            scale = run->offers[link->peer].scale;
        } else if (move_end.kind == END_LANE) {
            slot = claim_slot(run, move, link, sends, &scale);
            if (!slot)
                return NOT_READY;
        }
        if (sends && move->uses_board && slot && is_to_another_core(link)) {
            spot = slot; /* the same for all */
            continue;
        }
        if (sends && move_end.kind == END_BUFFER)
            run->output = chorale_address(tile + move->cursor.offset);
        if (!sends && move->step->scales && move->cursor.offset == 0)
            run->scales[i] = scale;
        list_address(run, sends ? run->sinks : run->sources, count++,
                     slot ? slot : chorale_address(tile + move->cursor.offset),
                     sends && (!slot || !is_to_another_core(link)));
    }
    if (spot)
        list_address(run, run->sinks, count++, spot, false);
    return count;
}

static void transform(struct run *run, const struct move *move, uint32_t source_count,
                      uint32_t sink_count)
{
    const struct step *step = move->step;
    uint32_t bytes = move->span.bytes;
    struct store_policy *store_policy =
        move->uses_board ? &run->board.store_policy : &run->store_policy;
    const struct call *call = run->call;
    if (!step->reduces) {
        for (uint32_t i = run->near_sinks; i < sink_count; i++)
            store_policy_deliver(store_policy, run->sinks[i], run->sources[0], bytes, true);
        for (uint32_t i = 0; i < run->near_sinks; i++) {
            if (run->sinks[i] == run->sources[0])
                continue;
            if (run->streams_output && run->sinks[i] == run->output)
                store_policy_stream(run->sinks[i], run->sources[0], bytes);
            else
                memcpy(run->sinks[i], run->sources[0], bytes);
        }
        return;
    }
    /* Copies keep the lanes' courier informed, but a board may get nothing but folds. */
    bool delivers = move->uses_board ? store_policy_has_choice(bytes)
                                     : store_policy_streams(store_policy, bytes);
    uint32_t folded_sinks = run->near_sinks && delivers ? run->near_sinks : sink_count;
    reduce_run(
        &(struct fold){.type = call->type,
                       .op = step_op(step, call->op),
                       .divisor = step->divides && call->op == CHORALE_AVG ? run->ctx->job.size : 0,
                       .sources = (const char *const *)run->sources,
                       .scales = run->scales,
                       .source_count = source_count,
                       .sinks = run->sinks,
                       .sink_count = folded_sinks,
                       .bytes = bytes});
    for (uint32_t i = folded_sinks; i < sink_count; i++)
        store_policy_deliver(store_policy, run->sinks[i], run->sinks[0], bytes, move->uses_board);
}

static bool try_move(struct run *run, const struct step *step, struct cursor cursor)
{
    struct tile_range tile_range = move_tile_range(&run->walk, step, cursor, 0);
    struct move move = {step,
                        cursor,
                        tile_range,
                        tile_slice(&run->walk, &tile_range, cursor),
                        signature_of_part(run->self.signature, tile_range.part_bytes),
                        run->way == WAY_LANES && board_serves(&run->ctx->links, &step->to)};
    if (move.span.is_skipped)
        return true;
    run->claim_count = run->near_sinks = 0;
    run->output = NULL;
    uint32_t source_count = claim_side(run, &move, false);
    uint32_t sink_count = source_count == NOT_READY ? NOT_READY : claim_side(run, &move, true);
    if (sink_count == NOT_READY)
        return false;
    if (move.span.bytes)
        transform(run, &move, source_count, sink_count);
    for (uint32_t i = run->claim_count; i--;) /* sinks first: someone is waiting for those */
        pass_slot(run, &move, &run->claims[i]);
    if (move.uses_board)
        run->board.uses[step->to.lane_class]++;
    return true;
}

/* Stops at the end of a slice, so that the steps stay close and their data stays in cache. It is
 * flattened so that each side is compiled for its own direction. */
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

static enum progress advance_lanes(struct run *run)
{
    bool moved = false, done = true;
    for (uint32_t i = 0; i < run->plan.step_count; i++) {
        struct cursor *cursor = &run->cursors[i];
        if (!cursor_is_done(*cursor, &run->tiling))
            moved |= run_advance_step(run, &run->plan.steps[i], cursor);
        done &= cursor_is_done(*cursor, &run->tiling);
    }
    return done ? PROGRESS_DONE : moved ? PROGRESS_SOME : PROGRESS_NONE;
}

enum progress run_advance(struct run *run)
{
    switch (run->way) {
    case WAY_OFFERED:
        run_hear_answers(run);
        return run->way == WAY_OFFERED ? PROGRESS_NONE : PROGRESS_SOME;
    case WAY_DIRECT:
        return run_move_direct(run) ? PROGRESS_SOME : PROGRESS_NONE;
    case WAY_FINISHING:
        return run_peers_have_finished(run) ? PROGRESS_DONE : PROGRESS_NONE;
    default:
        return advance_lanes(run);
    }
}
