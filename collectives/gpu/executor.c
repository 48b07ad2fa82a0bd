#include "collectives/gpu/executor.h"

#include <string.h>

#include "bootstrap/control/control.h"
#include "collectives/exec/diagnose.h"
#include "collectives/gpu/activity.h"
#include "collectives/gpu/kernel/stored.h"
#include "lib/device/deferred_free.h"

chorale_status station_open(struct exec_context *ctx, struct station *station)
{
    const struct device *device = &ctx->device;
    void *watch = NULL;
    station->ctx = ctx;
    chorale_status status = order_open(ctx->job.settings.order_graphs, &station->order);
    if (status == CHORALE_OK)
        status = device->ops->allocate(device, MEMORY_HOST, sizeof(struct watch), &watch);
    station->watchdog =
        (struct watchdog){.job = &ctx->job, .watch = watch, .may_use_mps = device->may_use_mps};
    if (status == CHORALE_OK)
        status = peer_processes_open(ctx, &station->watchdog.peers);
    if (status == CHORALE_OK)
        status = activity_open(device, &station->watchdog, &station->order.eager.event,
                               &station->activity);
    return status == CHORALE_OK ? launcher_open(ctx, watch, &station->launcher) : status;
}

void station_start(struct station *station, void (*tick)(void *), void *context)
{
    struct job *job = &station->ctx->job;
    control_set_tick(job->control, tick, context);
    diagnose_begin(job, &station->watchdog.watch->call_log);
}

void station_close(struct station *station)
{
    struct exec_context *ctx = station->ctx;
    const struct device *device = &ctx->device;
    control_set_tick(ctx->job.control, NULL, NULL);
    diagnose_end(&ctx->job);
    if (station->watchdog.watch)
        station_release(station);
    struct gpu_scope visit = gpu_enter(device);
    activity_close(station->activity);
    order_close(&station->order);
    gpu_leave(visit);
    launcher_close(&station->launcher);
    device->ops->release(device, MEMORY_HOST, sizeof(struct watch), station->watchdog.watch);
}

static chorale_status copy_input(struct launcher *launcher, struct call *call)
{
    size_t bytes = call_input_bytes(call, launcher->ctx->job.size);
    void *copy;
    chorale_status status = launcher_reserve_scratch(launcher, bytes, &copy);
    if (status != CHORALE_OK)
        return status;
    CUresult result =
        driver.cuMemcpyAsync((CUdeviceptr)copy, (CUdeviceptr)call->input, bytes, launcher->stream);
    call->input = copy;
    return driver_check(result, "copying the input");
}

static chorale_status enqueue(struct launcher *launcher, const struct batch *batch,
                              const struct enqueue_ops *ops)
{
    chorale_status status = CHORALE_OK;
    launcher->stream = batch->streams[0];
    for (struct call *call = batch->calls;
         call < batch->calls + batch->call_count && status == CHORALE_OK; call++) {
        if (call->copies_input && !call->is_refused)
            status = copy_input(launcher, call);
        if (status == CHORALE_OK)
            status = ops->call(launcher, call);
    }
    if (status == CHORALE_OK && batch->transfer_count)
        status = ops->transfers(launcher, batch);
    if (status == CHORALE_OK && batch->refusals)
        status = stored_add_refusals(launcher, batch->refusals);
    return status;
}

static chorale_status submit(struct station *station, const struct batch *batch,
                             const struct enqueue_ops *ops)
{
    chorale_status status = order_begin(&station->order, batch);
    if (status == CHORALE_OK && station->order.current->is_conditional &&
        !ops->suits_conditional_nodes)
        return fail(CHORALE_ERR_USAGE,
                    "copy_engine cannot make a call inside a graph's conditional node, where CUDA "
                    "allows no stream waits; set CHORALE_TRANSPORT=^copy_engine");
    if (status == CHORALE_OK)
        status = enqueue(&station->launcher, batch, ops);
    if (status == CHORALE_OK)
        status = order_end(&station->order, batch);

    /* Nothing of such a capture will ever run, so it has done the communicator no harm. */
    if (status != CHORALE_OK && order_finds_invalid_capture(batch))
        return fail(
            CHORALE_ERR_USAGE,
            "the capture of the call's stream has been invalidated, so the call is left out");
    return status;
}

chorale_status station_submit(void *state, const struct batch *given, const struct enqueue_ops *ops)
{
    struct station *station = state;
    const struct device *device = &station->ctx->device;
    struct batch batch = *given;
    if (!batch.call_count && !batch.transfer_count && !batch.refusals)
        return CHORALE_OK;
    if (!batch.stream_count) { /* its calls were refused for their streams */
        batch.streams = &device->stream;
        batch.stream_count = 1;
    }
    struct gpu_scope visit = gpu_enter(device);
    deferred_free_pause(device);
    chorale_status status = submit(station, &batch, ops);
    deferred_free_resume(device);

    gpu_leave(visit);
    if (batch.refusals)
        memset(batch.refusals, 0, station->ctx->job.size * sizeof(uint16_t[2]));
    return status == CHORALE_OK || status == CHORALE_ERR_USAGE
               ? status
               : job_fail(&station->ctx->job, status);
}

enum progress station_poll(void *state, uint64_t idle_ns)
{
    (void)idle_ns; /* the watchdog times the waits */
    struct station *station = state;
    struct exec_context *ctx = station->ctx;
    struct gpu_scope visit = gpu_enter(&ctx->device);
    CUresult result = driver.cuEventQuery(station->order.eager.event);
    gpu_leave(visit);
    watchdog_check_mismatch(&station->watchdog);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
        job_fail(&ctx->job, driver_fail(result, "waiting for the GPU"));
    /* An abort also ends the work, but it raises the fault first. */
    bool done = result == CUDA_SUCCESS && fault_status(&ctx->job.fault) == CHORALE_OK;
    return done ? PROGRESS_DONE : PROGRESS_NONE;
}

void station_release(void *state)
{
    watchdog_release(&((struct station *)state)->watchdog);
}
