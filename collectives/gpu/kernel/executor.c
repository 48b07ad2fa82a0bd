/* The kernel executor: its resources. */
#include "collectives/gpu/kernel/executor.h"

#include <stdlib.h>

#include "collectives/gpu/executor.h"
#include "collectives/gpu/kernel/launch.h"
#include "collectives/gpu/kernel/multicast_start.h"
#include "lib/device/deferred_free.h"

static chorale_status build(struct exec_context *ctx, struct station *station)
{
    struct launcher *launcher = &station->launcher;
    chorale_status status = station_open(ctx, station);
    if (status == CHORALE_OK)
        status = kernels_load(&ctx->device, &launcher->kernels);
    if (status == CHORALE_OK)
        status = multicast_start(launcher);
    if (status == CHORALE_OK && ctx->links.net)
        status = net_open_fifo(ctx->links.net, ctx->layout.first_count, &launcher->fifo);
    if (status == CHORALE_OK)
        station_start(station, watchdog_tick, &station->watchdog);
    return status;
}

static chorale_status kernel_open(struct exec_context *ctx, void **state)
{
    struct station *station = *state = calloc(1, sizeof *station);
    if (!station)
        return fail_memory("the kernel executor");
    struct gpu_scope visit = gpu_enter(&ctx->device);
    chorale_status status = build(ctx, station);
    gpu_leave(visit);
    return status;
}

static chorale_status kernel_submit(void *state, struct batch *batch)
{
    static const struct enqueue_ops ops = {launch_call, launch_transfers,
                                           .suits_conditional_nodes = true};
    return station_submit(state, batch, &ops);
}

static chorale_status kernel_count_zero_copies(void *state, uint64_t *count)
{
    const struct launcher *launcher = &((struct station *)state)->launcher;
    return gpu_copy(&launcher->ctx->device, &launcher->home.tallies->zero_copies, sizeof *count,
                    count);
}

static void kernel_close(void *state)
{
    station_close(state);
    free(state);
}

const struct executor_ops kernel_executor = {.free_deferred = gpu_free_deferred,
                                             .open = kernel_open,
                                             .submit = kernel_submit,
                                             .poll = station_poll,
                                             .count_zero_copies = kernel_count_zero_copies,
                                             .release = station_release,
                                             .close = kernel_close};
