#include "collectives/cpu/run.h"

#include <string.h>

#include "collectives/cpu/direct.h"
#include "collectives/cpu/step.h"

void run_init(struct exec_context *ctx, const chorale_notice_sink *sink, struct run *run)
{
    const struct inbox_layout *layout = &ctx->layout;
    run->ctx = ctx;
    run->sink = sink;
    run->waiters.peers = run->peer_waiters;
    run->process = host_process_token();
    run->iter =
        (struct plan_iter){&run->plan, &run->tiling, NULL, ctx->planner.rank_table.part_ranks, 0};
    run->self.direct_headers_offset = layout->lanes_bytes;
    run->store_policy.slots =
        layout->lanes[LANES_UP].depth * (uint32_t)max_u64(ctx->job.topology.nodes.largest - 1, 1);
    run->shared_slots.store_policy =
        (struct store_policy){.slots = layout->lanes[LANES_UP].depth, .has_many_readers = true};
    for (uint32_t i = 0; i < ctx->job.topology.domains.largest; i++)
        spare_slots_init(layout, &run->spare_slots[i]);
}

/* Reuses the last plan if it fits: programs repeat their calls, and planning is a large share of a
 * small call's time. */
static chorale_status prepare_plan(struct run *run, const struct call *call)
{
    struct exec_context *ctx = run->ctx;
    struct chorale_signature signature = signature_of_call(call);
    uintptr_t distance = (uintptr_t)call->input - (uintptr_t)call->output;
    if (run->has_plan && !call->extents && distance == run->planned_distance &&
        max_u64(call->function_bytes, 1) == run->plan.grain_bytes &&
        chorale_signature_equal(signature, run->planned_signature))
        return CHORALE_OK;
    run->has_plan = true;
    run->planned_signature = signature;
    run->planned_distance = distance;
    plan_call(&ctx->planner, call, &run->plan);
    enum link_kind kind = exec_tile(ctx, &run->plan, &run->tiling);
    run->staged_slice_bytes = run_whole_elements(run, run->tiling.slice_bytes);
    /* The padding after each such slice could overfill a piece of several. */
    if (run->staged_slice_bytes % PACKED_ALIGNMENT && run->tiling.moves_per_piece)
        run->tiling.moves_per_piece = 1;
    run->shared_lanes = link_table_shared_lanes(&ctx->link_table, ctx->link_table.table, kind);
    /* In place, the output has just been read and is in cache anyway. */
    run->streams_output = distance && run->plan.message_bytes >= ctx->layout.stream_bytes &&
                          !reduction_has_padding(call->type, call->op);
    return link_table_require_plan(&ctx->link_table, &run->plan, kind);
}

chorale_status run_start(struct run *run, const struct call *call, uint64_t earlier_calls)
{
    struct exec_context *ctx = run->ctx;
    chorale_status status = prepare_plan(run, call);
    run->call = call;
    if (call->is_transformed)
        run->transform = stage_transform(call);
    run->tiling.slice_bytes = run->staged_slice_bytes;
    run->iter.extents = call->extents;
    run->self.input = (uintptr_t)call->input;
    run->self.output = (uintptr_t)call->output;
    run->self.signature = signature_numbered(run->planned_signature, earlier_calls);
    run->self.earlier_calls = earlier_calls;
    run->self.scale = call_scale(call).bits;
    if (call_scale(call).address)
        memcpy(&run->self.scale, call->scale.address, chorale_type_bytes(call->type));
    for (uint32_t i = 0; i < run->plan.step_count; i++)
        run->cursors[i] = (struct cursor){0};
    run->phase = PHASE_STAGED;
    if (status == CHORALE_OK && exec_find_keys(ctx, call, &run->plan, false, &run->self.keys))
        run_publish_addresses(run);
    return status;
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
    switch (run->phase) {
    case PHASE_NEGOTIATING:
        run_poll_peers(run);
        return run->phase == PHASE_NEGOTIATING ? PROGRESS_NONE : PROGRESS_SOME;
    case PHASE_DIRECT:
        return run_move_direct(run) ? PROGRESS_SOME : PROGRESS_NONE;
    case PHASE_FINISHING:
        return run_peers_have_finished(run) ? PROGRESS_DONE : PROGRESS_NONE;
    default:
        return advance_lanes(run);
    }
}
