/* The stream executor: its resources. */
#include "collectives/gpu/copy_engine/executor.h"

#include <stdlib.h>

#include "collectives/gpu/copy_engine/state.h"
#include "collectives/gpu/kernel/modules.h"
#include "lib/device/deferred_free.h"

#ifndef FATBIN_FOLDER
#define FATBIN_FOLDER "build/obj/collectives/gpu/copy_engine"
#endif

EMBED(FATBIN_FOLDER, kernels);

static chorale_status allocate_state(struct engine *engine)
{
    const struct exec_context *ctx = engine->station.ctx;
    const struct device *device = &ctx->device;
    void *sight = NULL, *memory = NULL;
    chorale_status status =
        device->ops->allocate(device, MEMORY_HOST, sizeof *engine->sight, &sight);
    if (status == CHORALE_OK)
        status = device->ops->allocate(device, MEMORY_LOCAL, sizeof *engine->ledger, &memory);
    engine->sight = sight;
    engine->ledger = memory;
    if (status != CHORALE_OK)
        return status;
    struct ledger ledger = {0};
    for (size_t i = 0; i < LENGTH(ledger.calls); i++)
        ledger.calls[i] = ctx->layout.first_count;
    for (uint32_t rank = 0; rank < ctx->job.size; rank++) {
        ledger.healths[rank] = engine_health(engine, rank);
        ledger.doorbells[rank] = &ledger.healths[rank]->doorbell.is_rung;
    }
    return gpu_copy(device, &ledger, sizeof ledger, engine->ledger);
}

static chorale_status build(struct exec_context *ctx, struct engine *engine)
{
    static const char *const names[CHORES + 1] = {"chorale_stamp", "chorale_check", "chorale_fold"};
    chorale_status status = station_open(ctx, &engine->station);
    if (status == CHORALE_OK)
        status = kernels_load_named(&ctx->device, kernels_fatbin, names, engine->chores);
    if (status == CHORALE_OK)
        status = allocate_state(engine);
    if (status != CHORALE_OK)
        return status;
    engine_set_bells(engine);
    engine->station.watchdog.release_streams = engine_open_bells;
    station_start(&engine->station, engine_tick, engine);
    return CHORALE_OK;
}

static chorale_status stream_open(struct exec_context *ctx, void **state)
{
    struct engine *engine = *state = calloc(1, sizeof *engine);
    if (!engine)
        return fail_memory("the stream executor");
    struct gpu_scope visit = gpu_enter(&ctx->device);
    chorale_status status = build(ctx, engine);
    gpu_leave(visit);
    return status;
}

static chorale_status stream_submit(void *state, struct batch *batch)
{
    static const struct enqueue_ops ops = {engine_enqueue_call, engine_enqueue_transfers,
                                           .suits_conditional_nodes = false};
    return station_submit(state, batch, &ops);
}

/* A queued copy has fixed addresses, but a peer's buffer is known only once that peer has made its
 * call, and only while it stays registered. So every call is staged. */
static chorale_status stream_count_zero_copies(void *state, uint64_t *count)
{
    (void)state;
    *count = 0;
    return CHORALE_OK;
}

static void stream_close(void *state)
{
    struct engine *engine = state;
    const struct device *device = &engine->station.ctx->device;
    station_close(&engine->station);
    device->ops->release(device, MEMORY_LOCAL, sizeof *engine->ledger, engine->ledger);
    device->ops->release(device, MEMORY_HOST, sizeof *engine->sight, engine->sight);

    free(engine);
}

const struct executor_ops stream_executor = {.open = stream_open,
                                             .submit = stream_submit,
                                             .poll = station_poll,
                                             .count_zero_copies = stream_count_zero_copies,
                                             .release = station_release,
                                             .close = stream_close,
                                             .free_deferred = gpu_free_deferred};
