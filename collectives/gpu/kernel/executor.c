/* Set-up and teardown of the kernel executor. */
#include "collectives/gpu/kernel/executor.h"

#include <stdlib.h>

#include "collectives/gpu/kernel/launch.h"
#include "collectives/gpu/kernel/multicast_start.h"
#include "lib/device/deferred_free.h"

static chorale_status build(struct exec_context *ctx, struct kernel_executor *executor)
{
    struct gpu_executor *base = &executor->base;
    chorale_status status = gpu_executor_open(ctx, base);
    if (status == CHORALE_OK)
        status =
            kernel_table_load(&ctx->device, ctx->job.topology.domains.largest, &executor->kernels);
    if (status == CHORALE_OK)
        status = multicast_start(ctx, executor->base.launcher.ptx_version, &executor->kernels);
    if (status == CHORALE_OK && ctx->links.net)
        status = net_open_fifo(ctx->links.net, ctx->layout.first_count, &base->launcher.sink);
    if (status == CHORALE_OK)
        gpu_executor_start(base, watchdog_tick, &base->watchdog);
    return status;
}

static chorale_status kernel_open(struct exec_context *ctx, void **state)
{
    struct kernel_executor *executor = *state = calloc(1, sizeof *executor);
    if (!executor)
        return fail_memory("the kernel executor");
    struct gpu_scope scope = gpu_enter(&ctx->device);
    chorale_status status = build(ctx, executor);
    gpu_leave(scope);
    return status;
}

static chorale_status kernel_submit(void *state, struct batch *batch)
{
    static const struct enqueue_ops ops = {launch_call, launch_transfers, launch_fused,
                                           launch_transformed, .suits_conditional_nodes = true};
    return gpu_executor_submit(state, batch, &ops);
}

static chorale_status kernel_count_zero_copies(void *state, uint64_t *count)
{
    const struct launcher *launcher = &((struct gpu_executor *)state)->launcher;
    return gpu_copy(&launcher->ctx->device, &launcher->state.counters->zero_copies, sizeof *count,
                    count);
}

static void kernel_close(void *state)
{
    gpu_executor_close(state);
    free(state);
}

const struct executor_ops kernel_executor = {.free_deferred = gpu_free_deferred,
                                             .open = kernel_open,
                                             .submit = kernel_submit,
                                             .poll = gpu_executor_poll,
                                             .count_zero_copies = kernel_count_zero_copies,
                                             .release = gpu_executor_release,
                                             .close = kernel_close};
