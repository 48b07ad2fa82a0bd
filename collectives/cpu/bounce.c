#include "collectives/cpu/bounce.h"

#include <stdlib.h>

#include "lib/device/memory.h"

static chorale_status copy_with_gpu(const struct bounce_copy *each)
{
    struct pointer_info user;
    chorale_status status =
        memory_locate(each->is_output ? each->copy.to.address : each->copy.from.address, &user);
    if (status == CHORALE_OK)
        status = memory_copy(&each->copy, STREAM_PER_THREAD);
    return status == CHORALE_OK ? memory_sync(STREAM_PER_THREAD, user.device) : status;
}

static chorale_status run_copies(struct job *job, const struct bounce *bounce, bool is_after)
{
    for (const struct bounce_copy *each = bounce->copies; each < bounce->copies + bounce->count;
         each++) {
        chorale_status status;
        if (!bounce_copy_is_due(each, is_after))
            continue;
        if (each->kind == BOUNCE_REACHABLE)
            block_copy_on_host(&each->copy);
        else if ((status = copy_with_gpu(each)) != CHORALE_OK)
            return job_fail(job, status);
    }
    return CHORALE_OK;
}

/* Both kinds lie in one allocation. */
static chorale_status reserve(struct job *job, const struct bounce *bounce,
                              struct cpu_scratch *memory, char *by_kind[BOUNCE_KINDS])
{
    size_t first_bytes = round_up(bounce->bytes[BOUNCE_REACHABLE], CHORALE_LINE_BYTES);
    if (!cpu_scratch_reserve(memory, first_bytes + bounce->bytes[BOUNCE_UNREACHABLE]))
        return job_fail(job, fail_memory("a bounce buffer"));
    by_kind[BOUNCE_REACHABLE] = memory->base;
    by_kind[BOUNCE_UNREACHABLE] = memory->base + first_bytes;
    return CHORALE_OK;
}

static void leave_out_padding(struct bounce *bounce)
{
    for (struct bounce_copy *each = bounce->copies; each < bounce->copies + bounce->count; each++) {
        const chorale_block pairs = {UNPADDED_PAIR_BYTES, each->copy.row_bytes / PADDED_PAIR_BYTES,
                                     1, PADDED_PAIR_BYTES, 0};
        if (each->is_output)
            each->copy = block_copy_between(each->copy.to.address, &pairs, NULL, &pairs);
    }
}

chorale_status cpu_bounce_start_call(struct job *job, struct cpu_scratch *memory, struct call *call)
{
    char *by_kind[BOUNCE_KINDS];
    chorale_status status = reserve(job, call->bounce, memory, by_kind);
    if (status != CHORALE_OK)
        return status;
    if (reduction_has_padding(call->type, call->op))
        leave_out_padding(call->bounce);
    bounce_attach_call(by_kind, call);
    return run_copies(job, call->bounce, false);
}

chorale_status cpu_bounce_start_transfers(struct job *job, struct batch *batch)
{
    struct cpu_scratch memory = {0};
    char *by_kind[BOUNCE_KINDS];
    chorale_status status = reserve(job, batch->bounce, &memory, by_kind);
    if (status == CHORALE_OK) {
        bounce_attach_transfers(batch->bounce, by_kind, batch->transfers, batch->transfer_count);
        status = run_copies(job, batch->bounce, false);
    }
    batch->bounce_memory = memory.base;
    if (status != CHORALE_OK)
        free(memory.base);
    return status;
}

chorale_status cpu_bounce_finish_call(struct job *job, const struct call *call)
{
    return run_copies(job, call->bounce, true);
}

chorale_status cpu_bounce_finish_transfers(struct job *job, struct batch *batch)
{
    chorale_status status = batch->is_cancelled ? CHORALE_OK : run_copies(job, batch->bounce, true);
    batch->is_cancelled |= status != CHORALE_OK;
    free(batch->bounce_memory);
    return status;
}
