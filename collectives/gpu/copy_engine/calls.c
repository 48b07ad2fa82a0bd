/* Turns a collective's plan into operations on one stream: slice by slice, and within a slice step
 * by step.
 *
 * On one node, every rank's steps use the classes of lanes in the same order, and a step uses a
 * lane once in a slice. So a stream waits only for what its peer has queued at an earlier slice or
 * step, or in a scan at a lower rank, and the waits cannot form a cycle. */
#include "collectives/gpu/copy_engine/stream_ops.h"

struct lowering {
    struct stream_ops ops;
    const struct call *call;
    struct plan_iter iter;
    struct signature_args signatures;
};

/* One item of one step in one slice. */
struct move {
    uint64_t part_bytes;
    uint32_t bytes;
    uint32_t from_peers, to_peers; /* a bit for each */
    const char *input;
    char *output;
    bool writes_output;
};

/* All of a step's moves in one slice. */
struct ce_stage {
    const struct step *step;
    struct slots from, to;
    uint32_t move_count;
    struct move moves[MAX_FAN];
};

/* Returns a bit for each peer on one side of a move. A lane to the rank itself only keeps the input
 * from being overwritten before it is sent. A stream has sent the input by then, so that lane is
 * left out and the input is read instead. */
static uint32_t find_peers(const struct lowering *lowering, const struct side *side,
                           struct cursor cursor, bool *has_buffer)
{
    const struct rank_table *table = &lowering->ops.ce->base.ctx->planner.rank_table;
    uint32_t peers = 0;
    for (uint32_t i = 0; i < side_end_count(side, 1); i++) {
        struct move_end end = side_end(side, cursor, i);
        if (end.kind == END_LANE)
            peers |= 1u << table->ranks[end.entry];
        *has_buffer |= end.kind == END_BUFFER;
    }
    return peers & ~(1u << table->rank);
}

static void fill_stage(const struct lowering *lowering, const struct step *step, uint64_t offset,
                       struct ce_stage *stage)
{
    const struct plan_iter *iter = &lowering->iter;
    uint8_t slot = offset / iter->tiling->slice_bytes % CE_DEPTH;
    stage->step = step;
    stage->from = (struct slots){0, step->from.lane_class, slot, false};
    stage->to = (struct slots){0, step->to.lane_class, slot, true};
    stage->move_count = 0;
    for (struct cursor cursor = {offset, 0}; cursor.item < step->parts.items; cursor.item++) {
        struct tile_range tile = move_tile_range(iter, step, cursor, 0);
        struct slice_range slice = tile_slice(iter, &tile, cursor);
        if (slice.is_skipped)
            continue;
        struct move *move = &stage->moves[stage->move_count++];
        *move = (struct move){
            .part_bytes = tile.part_bytes,
            .bytes = slice.bytes,
            .input = chorale_address((uintptr_t)lowering->call->input + tile.input + offset),
            .output = chorale_address((uintptr_t)lowering->call->output + tile.output + offset)};
        move->from_peers = find_peers(lowering, &step->from, cursor, &(bool){false});
        move->to_peers = find_peers(lowering, &step->to, cursor, &move->writes_output);
        stage->from.peers |= move->from_peers;
        stage->to.peers |= move->to_peers;
    }
}

static void add_signature_ops(struct lowering *lowering, const struct ce_stage *stage, bool sends)
{
    for (const struct move *move = stage->moves; move < stage->moves + stage->move_count; move++)
        for (uint32_t peers = sends ? move->to_peers : move->from_peers; peers; peers &= peers - 1)
            stream_ops_add_signature(&lowering->ops, sends ? stage->to : stage->from,
                                     (uint32_t)__builtin_ctz(peers), move->part_bytes,
                                     &lowering->signatures);
}

static void reduce_move(struct lowering *lowering, const struct ce_stage *stage,
                        const struct move *move)
{
    const struct operands *operands = &lowering->signatures.operands;
    struct reduce_args args = {.type = operands->type,
                               .op = step_op(stage->step, operands->op),
                               .divisor = stage->step->divides ? operands->divisor : 0,
                               .is_elementwise = operands->is_elementwise,
                               .bytes = move->bytes,
                               .source_count = stage->step->from.count};
    for (uint32_t i = 0, rank = stage->step->from.first; i < args.source_count; i++, rank++)
        args.sources[i] = move->from_peers >> rank & 1
                              ? stream_ops_slot(&lowering->ops, stage->from, rank)
                              : move->input;
    for (uint32_t peers = move->to_peers; peers; peers &= peers - 1)
        args.sinks[args.sink_count++] =
            stream_ops_slot(&lowering->ops, stage->to, (uint32_t)__builtin_ctz(peers));
    if (move->writes_output)
        args.sinks[args.sink_count++] = move->output;
    stream_ops_reduce(&lowering->ops, &args);
}

static void copy_move(struct stream_ops *ops, const struct ce_stage *stage, const struct move *move)
{
    const char *source =
        move->from_peers
            ? stream_ops_slot(ops, stage->from, (uint32_t)__builtin_ctz(move->from_peers))
            : move->input;
    for (uint32_t peers = move->to_peers; peers; peers &= peers - 1)
        stream_ops_copy(ops, source, move->bytes,
                        stream_ops_slot(ops, stage->to, (uint32_t)__builtin_ctz(peers)));
    if (move->writes_output && move->from_peers)
        stream_ops_copy(ops, source, move->bytes, move->output);
}

static void run_stage(struct lowering *lowering, const struct ce_stage *stage, bool is_first_slice)
{
    struct stream_ops *ops = &lowering->ops;
    stream_ops_acquire(ops, stage->from);
    if (is_first_slice && stage->from.peers) {
        lowering->signatures.count = 0;
        add_signature_ops(lowering, stage, false);
        stream_ops_check(ops, &lowering->signatures);
    }
    stream_ops_acquire(ops, stage->to);
    for (const struct move *move = stage->moves; move < stage->moves + stage->move_count; move++) {
        if (stage->step->reduces)
            reduce_move(lowering, stage, move);
        else
            copy_move(ops, stage, move);
    }
    stream_ops_release(ops, stage->to);
    stream_ops_release(ops, stage->from);
}

/* Copies from the input straight to the output. It comes after the slice's signature checks. */
static void copy_local(struct stream_ops *ops, const struct ce_stage *stage)
{
    for (const struct move *move = stage->moves; move < stage->moves + stage->move_count; move++)
        if (move->writes_output && !move->from_peers && !stage->step->reduces)
            stream_ops_copy(ops, move->input, move->bytes, move->output);
}

/* A refused call only uses up its sequence number. */
static chorale_status skip_call(struct ce_executor *ce, const struct call *call)
{
    struct stream_ops ops;
    struct signature_args signatures;
    stream_ops_begin(ce, &ops);
    stream_ops_init_signatures(&ops, (struct operands){.signature = signature_of_call(call)},
                               &signatures);
    stream_ops_sign(&ops, &signatures);
    stream_ops_write(&ops, &ce->status->is_sending, 0);
    return stream_ops_end(&ops);
}

chorale_status ce_enqueue_call(struct gpu_executor *base, const struct call *call)
{
    struct ce_executor *ce = (struct ce_executor *)base;
    const struct exec_context *ctx = base->ctx;
    if (call->is_refused)
        return skip_call(ce, call);

    struct plan plan;
    plan_call(&ctx->planner, call, &plan);
    const struct tiling tiling = {.tile_bytes = chorale_tile_stride(plan.part_bytes, 1),
                                  .slice_bytes = (uint32_t)ctx->layout.ce_slot_bytes,
                                  .workers = 1};
    struct lowering lowering = {
        .call = call, .iter = {&plan, &tiling, call->extents, ctx->planner.rank_table.part_ranks}};
    struct stream_ops *ops = &lowering.ops;
    struct ce_stage stage;
    stream_ops_begin(ce, ops);
    stream_ops_init_signatures(ops, operands_of(call, ctx->job.size), &lowering.signatures);

    for (uint32_t i = 0; i < plan.step_count; i++) {
        fill_stage(&lowering, &plan.steps[i], 0, &stage);
        add_signature_ops(&lowering, &stage, true);
    }
    stream_ops_sign(ops, &lowering.signatures);
    for (uint64_t offset = 0; offset < tiling.tile_bytes; offset += tiling.slice_bytes) {
        for (uint32_t i = 0; i < plan.step_count; i++) {
            fill_stage(&lowering, &plan.steps[i], offset, &stage);
            run_stage(&lowering, &stage, offset == 0);
        }
        for (uint32_t i = 0; i < plan.step_count; i++) {
            fill_stage(&lowering, &plan.steps[i], offset, &stage);
            copy_local(ops, &stage);
        }
    }
    stream_ops_await_valid(ops);
    stream_ops_write(ops, &ce->status->is_sending, 0);
    return stream_ops_end(ops);
}
