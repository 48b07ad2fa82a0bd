#include "collectives/gpu/copy_engine/stream_ops.h"

void track_begin(struct engine *engine, struct track *track)
{
    track->engine = engine;
    track->stream = engine->station.launcher.stream;
    track->result = CUDA_SUCCESS;
    track->pending_count = 0;
}

/* Returns whether all is well. */
static bool flush(struct track *track)
{
    if (track->pending_count && track->result == CUDA_SUCCESS)
        track->result =
            driver.cuStreamBatchMemOp(track->stream, track->pending_count, track->pending, 0);
    track->pending_count = 0;
    return track->result == CUDA_SUCCESS;
}

chorale_status track_end(struct track *track)
{
    flush(track);
    return driver_check(track->result, "queueing work for the copy engines");
}

static void add(struct track *track, CUstreamBatchMemOpParams operation)
{
    if (track->pending_count == LENGTH(track->pending))
        flush(track);
    track->pending[track->pending_count++] = operation;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the stream writes it
void track_write(struct track *track, uint64_t *to, uint64_t value)
{
    add(track,
        (CUstreamBatchMemOpParams){.writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64,
                                                  .address = (CUdeviceptr)to,
                                                  .value64 = value}});
}

/* It leaves the upper half alone. */
static void set_bell(struct track *track, struct bell *bell, bool is_rung)
{
    add(track,
        (CUstreamBatchMemOpParams){.writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32,
                                                  .address = (CUdeviceptr)&bell->is_rung,
                                                  .value = is_rung}});
}

static void await_bell(struct track *track, const struct bell *bell)
{
    add(track, (CUstreamBatchMemOpParams){.waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64,
                                                        .address = (CUdeviceptr)bell,
                                                        .value64 = 1,
                                                        .flags = CU_STREAM_WAIT_VALUE_GEQ}});
}

static void write_note(struct track *track, union wait_note note)
{
    track_write(track, &track->engine->sight->note.word, note.word);
}

char *track_slot(const struct track *track, struct slots slots, uint32_t peer)
{
    const struct exec_context *ctx = track->engine->station.ctx;
    const struct chorale_link *link = &ctx->links.peers[peer].link;
    return (slots.sends ? link->outbox : link->inbox) +
           inbox_ce_slot_offset(&ctx->layout, slots.lane_class, slots.slot);
}

/* Of the first peer among `peers`: the one that this rank waits for, or the one that it rings. */
static struct bell *bell_of(const struct track *track, struct slots slots, uint32_t peers,
                            bool rings)
{
    struct porch *porch =
        engine_porch(track->engine, (uint32_t)__builtin_ctz(peers), slots.lane_class, rings);
    return &(slots.sends == rings ? porch->data : porch->room)[slots.slot];
}

void track_claim(struct track *track, struct slots slots)
{
    if (!slots.peers)
        return;
    write_note(track,
               (union wait_note){.is = {slots.peers, slots.sends ? WAITS_FOR_ROOM : WAITS_FOR_DATA,
                                        slots.lane_class, slots.slot, false}});
    for (uint32_t peers = slots.peers; peers; peers &= peers - 1)
        await_bell(track, bell_of(track, slots, peers, false));
    write_note(track, (union wait_note){0});
    for (uint32_t peers = slots.peers; peers; peers &= peers - 1)
        set_bell(track, bell_of(track, slots, peers, false), false);
}

void track_hand_over(struct track *track, struct slots slots)
{
    for (uint32_t peers = slots.peers; peers; peers &= peers - 1)
        set_bell(track, bell_of(track, slots, peers, true), true);
}

void track_await_health(struct track *track)
{
    const struct engine *engine = track->engine;
    write_note(track, (union wait_note){.is.kind = WAITS_FOR_HEALTH});
    await_bell(track, &engine_health(engine, engine->station.ctx->job.rank)->is_sound);
    write_note(track, (union wait_note){0});
}

void track_answer_doorbell(struct track *track, bool waits)
{
    const struct engine *engine = track->engine;
    struct bell *doorbell = &engine_health(engine, engine->station.ctx->job.rank)->doorbell;
    if (waits) {
        write_note(track, (union wait_note){.is.kind = WAITS_FOR_DOORBELL});
        await_bell(track, doorbell);
        write_note(track, (union wait_note){0});
    }
    set_bell(track, doorbell, false);
}

void track_copy(struct track *track, const void *from, uint64_t bytes, void *to)
{
    if (bytes && from != to && flush(track))
        track->result =
            driver.cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, track->stream);
}

static void launch(struct track *track, enum chore chore, uint32_t blocks, uint32_t threads,
                   void *args)
{
    CUlaunchConfig config = {blocks, 1, 1, threads, 1, 1, 0, track->stream, NULL, 0};
    if (flush(track))
        track->result = driver.cuLaunchKernelEx(&config, track->engine->chores[chore], &args, NULL);
}

/* Its blocks wait for nothing, so it may have all the multiprocessors that the settings allow. */
void track_reduce(struct track *track, struct reduce_args *args)
{
    const struct exec_context *ctx = track->engine->station.ctx;
    uint64_t bits = 0;
    for (uint32_t i = 0; i < args->source_count; i++)
        bits |= (uintptr_t)args->sources[i];
    for (uint32_t i = 0; i < args->sink_count; i++)
        bits |= (uintptr_t)args->sinks[i];
    args->ledger = track->engine->ledger;
    args->vector_bytes = bits % REDUCE_VECTOR_BYTES ? 0 : args->bytes & -REDUCE_VECTOR_BYTES;
    uint64_t most =
        setting_or(ctx->job.settings.max_blocks, 4 * (uint64_t)ctx->device.multiprocessors);
    uint64_t blocks =
        min_u64(divide_up(args->bytes, (uint64_t)REDUCE_THREADS * REDUCE_VECTOR_BYTES), most);
    if (blocks)
        launch(track, CHORE_REDUCE, (uint32_t)blocks, REDUCE_THREADS, args);
}

void track_start_marks(const struct track *track, struct operands operands, struct mark_args *args)
{
    const struct engine *engine = track->engine;
    *args = (struct mark_args){.home = engine->station.launcher.home,
                               .sight = engine->sight,
                               .ledger = engine->ledger,
                               .operands = operands,
                               .rank = engine->station.ctx->job.rank,
                               .size = engine->station.ctx->job.size};
}

void track_add_mark(const struct track *track, struct slots slots, uint32_t peer,
                    uint64_t part_bytes, struct mark_args *args)
{
    args->marks[args->count++] =
        (struct mark){engine_porch(track->engine, peer, slots.lane_class, slots.sends), part_bytes,
                      peer, slots.lane_class};
}

void track_stamp(struct track *track, struct mark_args *args)
{
    launch(track, CHORE_STAMP, 1, MOST_MARKS, args);
}

void track_check(struct track *track, struct mark_args *args)
{
    launch(track, CHORE_CHECK, 1, MOST_MARKS, args);
    track_await_health(track);
}
