#include "collectives/gpu/copy_engine/stream_ops.h"

void stream_ops_begin(struct ce_executor *ce, struct stream_ops *ops)
{
    ops->ce = ce;
    ops->stream = ce->base.launcher.stream;
    ops->result = CUDA_SUCCESS;
    ops->pending_count = 0;
}

/* Passes the pending operations to the driver. Returns false after any error. */
static bool flush(struct stream_ops *ops)
{
    if (ops->pending_count && ops->result == CUDA_SUCCESS)
        ops->result = driver.cuStreamBatchMemOp(ops->stream, ops->pending_count, ops->pending, 0);
    ops->pending_count = 0;
    return ops->result == CUDA_SUCCESS;
}

chorale_status stream_ops_end(struct stream_ops *ops)
{
    flush(ops);
    return driver_check(ops->result, "queueing work for the copy engines");
}

static void add(struct stream_ops *ops, CUstreamBatchMemOpParams operation)
{
    if (ops->pending_count == LENGTH(ops->pending))
        flush(ops);
    ops->pending[ops->pending_count++] = operation;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the stream writes it
void stream_ops_write(struct stream_ops *ops, uint64_t *to, uint64_t value)
{
    add(ops, (CUstreamBatchMemOpParams){.writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64,
                                                       .address = (CUdeviceptr)to,
                                                       .value64 = value}});
}

/* Writes only the lower half, so that a forced flag stays forced. */
static void write_flag(struct stream_ops *ops, struct flag *flag, bool is_set)
{
    add(ops, (CUstreamBatchMemOpParams){.writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32,
                                                       .address = (CUdeviceptr)&flag->is_set,
                                                       .value = is_set}});
}

static void await_flag(struct stream_ops *ops, const struct flag *flag)
{
    add(ops, (CUstreamBatchMemOpParams){.waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64,
                                                      .address = (CUdeviceptr)flag,
                                                      .value64 = 1,
                                                      .flags = CU_STREAM_WAIT_VALUE_GEQ}});
}

static void publish_wait(struct stream_ops *ops, union stream_wait wait)
{
    stream_ops_write(ops, &ops->ce->status->wait.word, wait.word);
}

char *stream_ops_slot(const struct stream_ops *ops, struct slots slots, uint32_t peer)
{
    const struct exec_context *ctx = ops->ce->base.ctx;
    const struct chorale_link *link = &ctx->links.peers[peer].link;
    return (slots.sends ? link->outbox : link->inbox) +
           inbox_ce_slot_offset(&ctx->layout, slots.lane_class, slots.slot);
}

/* The flag for the lowest of `peers`: the remote one that this rank sets, or the local one that it
 * waits for. */
static struct flag *flag_of(const struct stream_ops *ops, struct slots slots, uint32_t peers,
                            bool is_remote)
{
    struct peer_flags *peer_flags =
        ce_peer_flags(ops->ce, (uint32_t)__builtin_ctz(peers), slots.lane_class, is_remote);
    return &(slots.sends == is_remote ? peer_flags->data_ready : peer_flags->slot_free)[slots.slot];
}

void stream_ops_acquire(struct stream_ops *ops, struct slots slots)
{
    if (!slots.peers)
        return;
    publish_wait(
        ops, (union stream_wait){.is = {slots.peers, slots.sends ? WAITS_FOR_SLOT : WAITS_FOR_DATA,
                                        slots.lane_class, slots.slot, false}});
    for (uint32_t peers = slots.peers; peers; peers &= peers - 1)
        await_flag(ops, flag_of(ops, slots, peers, false));
    publish_wait(ops, (union stream_wait){0});
    for (uint32_t peers = slots.peers; peers; peers &= peers - 1)
        write_flag(ops, flag_of(ops, slots, peers, false), false);
}

void stream_ops_release(struct stream_ops *ops, struct slots slots)
{
    for (uint32_t peers = slots.peers; peers; peers &= peers - 1)
        write_flag(ops, flag_of(ops, slots, peers, true), true);
}

void stream_ops_await_valid(struct stream_ops *ops)
{
    const struct ce_executor *ce = ops->ce;
    publish_wait(ops, (union stream_wait){.is.kind = WAITS_FOR_VALID});
    await_flag(ops, &ce_rank_flags(ce, ce->base.ctx->job.rank)->valid);
    publish_wait(ops, (union stream_wait){0});
}

void stream_ops_clear_doorbell(struct stream_ops *ops, bool waits)
{
    const struct ce_executor *ce = ops->ce;
    struct flag *doorbell = &ce_rank_flags(ce, ce->base.ctx->job.rank)->doorbell;
    if (waits) {
        publish_wait(ops, (union stream_wait){.is.kind = WAITS_FOR_DOORBELL});
        await_flag(ops, doorbell);
        publish_wait(ops, (union stream_wait){0});
    }
    write_flag(ops, doorbell, false);
}

void stream_ops_copy(struct stream_ops *ops, const void *from, uint64_t bytes, void *to)
{
    if (bytes && from != to && flush(ops))
        ops->result = driver.cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, ops->stream);
}

static void launch(struct stream_ops *ops, enum helper_kernel kernel, uint32_t blocks,
                   uint32_t threads, void *args)
{
    CUlaunchConfig config = {blocks, 1, 1, threads, 1, 1, 0, ops->stream, NULL, 0};
    if (flush(ops))
        ops->result = driver.cuLaunchKernelEx(&config, ops->ce->kernels[kernel], &args, NULL);
}

/* The kernel never waits, so it may use all the multiprocessors that the settings allow. */
void stream_ops_reduce(struct stream_ops *ops, struct reduce_args *args)
{
    const struct exec_context *ctx = ops->ce->base.ctx;
    uint64_t bits = 0;
    for (uint32_t i = 0; i < args->source_count; i++)
        bits |= (uintptr_t)args->sources[i];
    for (uint32_t i = 0; i < args->sink_count; i++)
        bits |= (uintptr_t)args->sinks[i];
    args->state = ops->ce->state;
    args->vector_bytes = bits % REDUCE_VECTOR_BYTES ? 0 : args->bytes & -REDUCE_VECTOR_BYTES;
    uint64_t max_blocks =
        setting_or(ctx->job.settings.max_blocks, 4 * (uint64_t)ctx->device.multiprocessors);
    uint64_t blocks =
        min_u64(divide_up(args->bytes, (uint64_t)REDUCE_THREADS * REDUCE_VECTOR_BYTES), max_blocks);
    if (blocks)
        launch(ops, HELPER_REDUCE, (uint32_t)blocks, REDUCE_THREADS, args);
}

void stream_ops_init_signatures(const struct stream_ops *ops, struct operands operands,
                                struct signature_args *args)
{
    const struct ce_executor *ce = ops->ce;
    *args = (struct signature_args){.kernel = ce->base.launcher.state,
                                    .status = ce->status,
                                    .state = ce->state,
                                    .operands = operands,
                                    .rank = ce->base.ctx->job.rank,
                                    .size = ce->base.ctx->job.size};
}

void stream_ops_add_signature(const struct stream_ops *ops, struct slots slots, uint32_t peer,
                              uint64_t part_bytes, struct signature_args *args)
{
    args->items[args->count++] =
        (struct signature_op){ce_peer_flags(ops->ce, peer, slots.lane_class, slots.sends),
                              part_bytes, peer, slots.lane_class};
}

void stream_ops_sign(struct stream_ops *ops, struct signature_args *args)
{
    launch(ops, HELPER_SIGN, 1, MAX_SIGNATURE_OPS, args);
}

void stream_ops_check(struct stream_ops *ops, struct signature_args *args)
{
    launch(ops, HELPER_CHECK, 1, MAX_SIGNATURE_OPS, args);
    stream_ops_await_valid(ops);
}
