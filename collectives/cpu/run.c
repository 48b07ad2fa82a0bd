#include "collectives/cpu/run.h"

#include <string.h>

#include "collectives/cpu/fold.h"
#include "collectives/exec/blame.h"

#define NOT_READY UINT32_MAX

chorale_status run_start(struct run *run, const struct call *call, uint64_t earlier_calls)
{
    run->call = call;
    run->signature = signature_numbered(signature_of_call(call), earlier_calls);
    plan_call(&run->shop->planner, call, &run->plan);
    run->tiling = layout_tiling(&run->shop->layout, &run->plan);
    for (uint32_t i = 0; i < run->plan.step_count; i++)
        run->cursors[i] = (struct cursor){0};
    return wiring_require_plan(&run->shop->wiring, &run->plan);
}

/* Writes the signature for the receiver, or checks the sender's. */
static bool exchange_signature(struct run *run, const struct chorale_lane *lane, uint32_t peer)
{
    struct chorale_signature *carried = &chorale_lane_header(lane)->signature;
    if (lane->sends)
        *carried = run->signature;
    else if (!chorale_signature_equal(*carried, run->signature))
        blame_mismatch(&run->shop->job, peer, run->signature, *carried);
    else
        return true;
    return lane->sends;
}

static void list_address(struct run *run, char **addresses, uint32_t count, char *address,
                         bool is_near_sink)
{
    uint32_t place = is_near_sink ? run->near_sinks++ : count;
    addresses[count] = addresses[place];
    addresses[place] = address;
}

/* Lists the addresses of one side, and opens its lanes. Returns how many, or NOT_READY. */
static uint32_t claim_side(struct run *run, const struct side *side, struct cursor cursor,
                           char *buffer, char **addresses)
{
    bool sends = addresses == run->sinks;
    uint32_t count = 0;
    for (uint32_t i = 0; i < side_leg_count(side, 1); i++) {
        struct leg leg = side_leg(side, cursor, i);
        if (leg.kind == LEG_BUFFER)
            list_address(run, addresses, count++, buffer, sends);
        if (leg.kind != LEG_LANE)
            continue;
        const struct chorale_link *link = &run->shop->wiring.table[leg.entry];
        struct chorale_lane *lane = &run->lanes[run->lane_count++];
        *lane = chorale_lane_open(link, &run->shop->layout.channels[side->channel], 0, sends);
        if (!chorale_lane_ready(lane)) { /* S1 or R1 */
            /* Earlier steps are nearer the cause, and a lane to oneself is never it. */
            if (run->awaited_peer == run->shop->job.rank)
                run->awaited_peer = link->peer;
            return NOT_READY;
        }
        if (cursor.offset == 0 && !exchange_signature(run, lane, link->peer))
            return NOT_READY;
        list_address(run, addresses, count++, chorale_lane_slot(lane),
                     sends && (link->posted || link->inbox == link->outbox));
    }
    return count;
}

static void transform(struct run *run, const struct step *step, uint32_t source_count,
                      uint32_t sink_count, uint32_t bytes)
{
    const struct call *call = run->call;
    if (!step->folds) {
        for (uint32_t i = run->near_sinks; i < sink_count; i++)
            courier_deliver(&run->courier, run->sinks[i], run->sources[0], bytes, true);
        for (uint32_t i = 0; i < run->near_sinks; i++)
            memcpy(run->sinks[i], run->sources[0], bytes);
        return;
    }
    uint32_t folded_sinks =
        run->near_sinks && courier_streams(&run->courier, bytes) ? run->near_sinks : sink_count;
    fold_run(&(struct fold){.type = call->type,
                            .op = call->op,
                            .divisor =
                                step->divides && call->op == CHORALE_AVG ? run->shop->job.size : 0,
                            .sources = (const char *const *)run->sources,
                            .source_count = source_count,
                            .sinks = run->sinks,
                            .sink_count = folded_sinks,
                            .bytes = bytes});
    for (uint32_t i = folded_sinks; i < sink_count; i++)
        courier_deliver(&run->courier, run->sinks[i], run->sinks[0], bytes, false);
}

static bool try_move(struct run *run, const struct step *step, struct cursor cursor)
{
    struct span span = move_span(&run->plan, step, &run->tiling, 0, cursor, 0);
    /* A span may lie outside a buffer that the step does not touch, so add as integers. */
    uintptr_t input = (uintptr_t)run->call->input + span.offset - run->plan.input_origin;
    uintptr_t output = (uintptr_t)run->call->output + span.offset;
    run->lane_count = run->near_sinks = 0;
    // NOLINTBEGIN(performance-no-int-to-ptr)
    uint32_t source_count = claim_side(run, &step->from, cursor, (char *)input, run->sources);
    if (source_count == NOT_READY)
        return false;
    uint32_t sink_count = claim_side(run, &step->to, cursor, (char *)output, run->sinks);
    // NOLINTEND(performance-no-int-to-ptr)
    if (sink_count == NOT_READY)
        return false;
    if (span.bytes)
        transform(run, step, source_count, sink_count, span.bytes);
    chorale_semaphore_fence(); /* S2 and R2; sinks first, because someone is waiting for those */
    for (uint32_t i = run->lane_count; i--;)
        chorale_notice_send(run->outlet, chorale_lane_advance(&run->lanes[i], span.bytes));
    return true;
}

/* Stops at the end of a slice, so that the steps stay close and their data stays in cache. */
static bool advance_step(struct run *run, const struct step *step, struct cursor *cursor)
{
    bool moved = false;
    while (move_skips(step, *cursor, 0) || try_move(run, step, *cursor)) {
        moved = true;
        cursor_advance(cursor, step, &run->tiling, 1);
        if (cursor->item == 0)
            break;
    }
    return moved;
}

enum progress run_advance(struct run *run)
{
    bool moved = false, done = true;
    run->awaited_peer = run->shop->job.rank;
    for (uint32_t i = 0; i < run->plan.step_count; i++) {
        struct cursor *cursor = &run->cursors[i];
        if (!cursor_is_done(*cursor, &run->tiling))
            moved |= advance_step(run, &run->plan.steps[i], cursor);
        done &= cursor_is_done(*cursor, &run->tiling);
    }
    return done ? PROGRESS_DONE : moved ? PROGRESS_SOME : PROGRESS_NONE;
}
