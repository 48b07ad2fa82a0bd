/* Set-up and teardown of the copy-engine executor. */
#include "collectives/gpu/copy_engine/executor.h"

#include <stdlib.h>

#include "collectives/gpu/copy_engine/state.h"
#include "lib/device/deferred_free.h"
#include "lib/device/gpu.h"
#include "lib/device/module.h"

EMBED(FATBIN_FOLDER, kernels);

static chorale_status allocate_state(struct ce_executor *ce)
{
    const struct exec_context *ctx = ce->base.ctx;
    const struct device *device = &ctx->device;
    void *pinned = NULL, *local = NULL;
    chorale_status status = device->ops->allocate(device, MEMORY_HOST, sizeof *ce->status, &pinned);
    if (status == CHORALE_OK)
        status = device->ops->allocate(device, MEMORY_LOCAL, sizeof *ce->state, &local);
    ce->status = pinned;
    ce->state = local;
    if (status != CHORALE_OK)
        return status;
    struct ce_state state = {0};
    for (size_t i = 0; i < LENGTH(state.calls); i++)
        state.calls[i] = ctx->layout.first_count;
    for (uint32_t rank = 0; rank < ctx->job.size; rank++) {
        state.ranks[rank] = ce_rank_flags(ce, rank);
        state.doorbells[rank] = &state.ranks[rank]->doorbell.is_set;
    }
    return gpu_copy(device, &state, sizeof state, ce->state);
}

static chorale_status build(struct exec_context *ctx, struct ce_executor *ce)
{
    static const char *const names[HELPER_KERNELS] = {"chorale_sign_lanes", "chorale_check_lanes",
                                                      "chorale_reduce_slots"};
    chorale_status status = gpu_executor_open(ctx, &ce->base);
    for (size_t i = 0; i < HELPER_KERNELS && status == CHORALE_OK; i++)
        status = module_find_kernel(&ctx->device, kernels_fatbin, names[i], &ce->kernels[i]);
    if (status == CHORALE_OK)
        status = allocate_state(ce);
    if (status != CHORALE_OK)
        return status;
    ce_init_flags(ce);
    ce->base.watchdog.release_streams = ce_force_flags;
    gpu_executor_start(&ce->base, ce_tick, ce);
    return CHORALE_OK;
}

static chorale_status ce_open(struct exec_context *ctx, void **state)
{
    struct ce_executor *ce = *state = calloc(1, sizeof *ce);
    if (!ce)
        return fail_memory("the copy-engine executor");
    struct gpu_scope scope = gpu_enter(&ctx->device);
    chorale_status status = build(ctx, ce);
    gpu_leave(scope);
    return status;
}

static chorale_status ce_submit(void *state, struct batch *batch)
{
    static const struct enqueue_ops ops = {ce_enqueue_call, ce_enqueue_transfers,
                                           .suits_conditional_nodes = false};
    return gpu_executor_submit(state, batch, &ops);
}

/* A queued copy has fixed addresses, but a peer's buffer is known only once that peer has made its
 * call, and only while it stays registered. So every call is staged. */
static chorale_status ce_count_zero_copies(void *state, uint64_t *count)
{
    (void)state;
    *count = 0;
    return CHORALE_OK;
}

static void ce_close(void *state)
{
    struct ce_executor *ce = state;
    const struct device *device = &ce->base.ctx->device;
    gpu_executor_close(&ce->base);
    device->ops->release(device, MEMORY_LOCAL, sizeof *ce->state, ce->state);
    device->ops->release(device, MEMORY_HOST, sizeof *ce->status, ce->status);
    free(ce);
}

const struct executor_ops stream_executor = {.needs_sizes = true,
                                             .open = ce_open,
                                             .submit = ce_submit,
                                             .poll = gpu_executor_poll,
                                             .count_zero_copies = ce_count_zero_copies,
                                             .release = gpu_executor_release,
                                             .close = ce_close,
                                             .free_deferred = gpu_free_deferred};
