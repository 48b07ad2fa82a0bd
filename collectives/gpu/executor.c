#include "collectives/gpu/executor.h"

#include <string.h>

#include "bootstrap/control/control.h"
#include "collectives/exec/diagnose.h"
#include "collectives/gpu/activity.h"
#include "collectives/gpu/bounce.h"
#include "collectives/gpu/one_sided.h"
#include "collectives/gpu/stages.h"
#include "collectives/gpu/stored.h"
#include "lib/device/deferred_free.h"
#include "transports/registration/registry.h"

chorale_status gpu_executor_open(struct exec_context *ctx, struct gpu_executor *executor)
{
    const struct device *device = &ctx->device;
    void *memory = NULL;
    executor->ctx = ctx;
    chorale_status status = stream_order_open(ctx->job.settings.order_graphs, &executor->order);
    if (status == CHORALE_OK)
        status = device->ops->allocate(device, MEMORY_HOST, sizeof(struct kernel_status), &memory);
    executor->watchdog = (struct watchdog){.job = &ctx->job,
                                           .net = ctx->links.net,
                                           .status = memory,
                                           .may_use_mps = device->may_use_mps};
    if (status == CHORALE_OK)
        status = peer_processes_open(ctx, &executor->watchdog.peers);
    if (status == CHORALE_OK)
        status = activity_open(device, &executor->watchdog, &executor->order.eager.event,
                               &executor->activity);
    return status == CHORALE_OK ? launcher_open(ctx, memory, &executor->launcher) : status;
}

static bool is_busy(void *executor)
{
    const struct job *job = &((struct gpu_executor *)executor)->ctx->job;
    return gpu_executor_poll(executor, 0) != PROGRESS_DONE &&
           fault_status(&job->fault) == CHORALE_OK;
}

void gpu_executor_start(struct gpu_executor *executor, void (*tick)(void *), void *context)
{
    struct job *job = &executor->ctx->job;
    control_set_tick(job->control, tick, context);
    registry_follow(executor->ctx->links.registry, is_busy, executor);
    diagnose_begin(job, &executor->watchdog.status->call_log);
}

void gpu_executor_close(struct gpu_executor *executor)
{
    struct exec_context *ctx = executor->ctx;
    const struct device *device = &ctx->device;
    control_set_tick(ctx->job.control, NULL, NULL);
    diagnose_end(&ctx->job);
    registry_follow(ctx->links.registry, NULL, NULL);
    if (executor->watchdog.status)
        gpu_executor_release(executor);
    struct gpu_scope scope = gpu_enter(device);
    activity_close(executor->activity);
    stream_order_close(&executor->order);
    gpu_leave(scope);
    launcher_close(&executor->launcher);
    device->ops->release(device, MEMORY_HOST, sizeof(struct kernel_status),
                         executor->watchdog.status);
}

static chorale_status enqueue_stages(struct gpu_executor *executor, const struct call *whole,
                                     const struct enqueue_ops *ops)
{
    const enum stage *stage;
    chorale_status status = gpu_stages_begin(&executor->launcher, whole, ops->transformed, &stage);
    for (; status == CHORALE_OK && *stage != STAGE_END; stage++) {
        const struct call call = stage_call(whole, *stage);
        if (*stage < LOCAL_STAGES) {
            status = gpu_stages_launch(&executor->launcher, whole, *stage);
        } else if (*stage == STAGE_EXPERTS) { /* a launch of its own would add a round trip */
            const struct call rows = stage_call(whole, *++stage);
            status = ops->transformed(executor, &call, &rows);
        } else {
            status = call.is_transformed ? ops->transformed(executor, NULL, &call)
                                         : ops->call(executor, &call);
        }
    }
    return status;
}

static chorale_status enqueue_call(struct gpu_executor *executor, struct call *call,
                                   const struct enqueue_ops *ops)
{
    if (call->is_refused)
        return ops->call(executor, call);
    chorale_status status =
        call->bounce ? gpu_bounce_start_call(&executor->launcher, call) : CHORALE_OK;
    if (status == CHORALE_OK)
        status = call->compound ? enqueue_stages(executor, call, ops) : ops->call(executor, call);
    return status == CHORALE_OK && call->bounce
               ? gpu_bounce_finish(&executor->launcher, call->bounce)
               : status;
}

static chorale_status enqueue_transfers(struct gpu_executor *executor, const struct batch *batch,
                                        const struct enqueue_ops *ops)
{
    if (!batch->bounce)
        return ops->transfers(executor, batch);
    chorale_status status = gpu_bounce_start_transfers(&executor->launcher, batch);
    if (status == CHORALE_OK)
        status = ops->transfers(executor, batch);
    return status == CHORALE_OK ? gpu_bounce_finish(&executor->launcher, batch->bounce) : status;
}

static chorale_status enqueue(struct gpu_executor *executor, const struct batch *batch,
                              const struct enqueue_ops *ops)
{
    struct launcher *launcher = &executor->launcher;
    chorale_status status = launcher_upload_links(launcher);
    launcher->stream = batch->streams[0];
    launcher->graph = executor->order.current->graph;
    if (status == CHORALE_OK && batch->put_count)
        status = one_sided_launch_puts(launcher, batch);
    for (uint32_t i = 0; i < batch->call_count && status == CHORALE_OK; i++) {
        struct call *call = &batch->calls[i];
        struct fusion fusion;
        if (ops->fused && fusion_find(executor->ctx, call, batch->call_count - i, &fusion)) {
            status = ops->fused(executor, call, &fusion);
            i += fusion.count - 1;
            continue;
        }
        status = enqueue_call(executor, call, ops);
    }
    if (status == CHORALE_OK && batch->transfer_count)
        status = enqueue_transfers(executor, batch, ops);
    if (status == CHORALE_OK && batch->refusals)
        status = stored_add_refusals(launcher, batch->refusals);
    if (status == CHORALE_OK && batch->wait_count)
        status = one_sided_launch_waits(launcher, batch);
    return status;
}

static chorale_status submit(struct gpu_executor *executor, const struct batch *batch,
                             const struct enqueue_ops *ops)
{
    chorale_status status = stream_order_begin(&executor->order, batch);
    if (status == CHORALE_OK && executor->order.current->is_conditional &&
        !ops->suits_conditional_nodes)
        return fail(CHORALE_ERR_USAGE,
                    "copy_engine cannot make a call inside a graph's conditional node, where CUDA "
                    "allows no stream waits; set CHORALE_TRANSPORT=^copy_engine");
    if (status == CHORALE_OK && executor->order.current->is_conditional &&
        gpu_bounce_needs_host(batch))
        return fail(CHORALE_ERR_USAGE, "a call inside a graph's conditional node cannot use "
                                       "pageable memory, as CUDA lets the host do no copy there");
    if (status == CHORALE_OK)
        status = enqueue(executor, batch, ops);
    if (status == CHORALE_OK)
        status = stream_order_end(&executor->order, batch);

    /* An invalidated capture never runs, so the communicator is unharmed. */
    if (status != CHORALE_OK && stream_order_capture_is_invalid(batch))
        return fail(
            CHORALE_ERR_USAGE,
            "the capture of the call's stream has been invalidated, so the call is left out");
    return status;
}

chorale_status gpu_executor_submit(void *state, const struct batch *given,
                                   const struct enqueue_ops *ops)
{
    struct gpu_executor *executor = state;
    const struct device *device = &executor->ctx->device;
    struct batch batch = *given;
    if (!batch.call_count && !batch.transfer_count && !batch.refusals && !batch.put_count &&
        !batch.wait_count)
        return CHORALE_OK;
    if (!batch.stream_count) { /* its calls were refused for their streams */
        batch.streams = &device->stream;
        batch.stream_count = 1;
    }
    struct gpu_scope scope = gpu_enter(device);
    deferred_free_pause(device);
    chorale_status status = submit(executor, &batch, ops);
    deferred_free_resume(device);

    gpu_leave(scope);
    if (batch.refusals)
        memset(batch.refusals, 0, executor->ctx->job.size * sizeof(uint16_t[2]));
    return status == CHORALE_OK || status == CHORALE_ERR_USAGE
               ? status
               : job_fail(&executor->ctx->job, status);
}

enum progress gpu_executor_poll(void *state, uint64_t idle_ns)
{
    (void)idle_ns; /* the watchdog times the waits */
    struct gpu_executor *executor = state;
    struct exec_context *ctx = executor->ctx;
    struct gpu_scope scope = gpu_enter(&ctx->device);
    CUresult result = driver.cuEventQuery(executor->order.eager.event);
    gpu_leave(scope);
    watchdog_check_mismatch(&executor->watchdog);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
        job_fail(&ctx->job, driver_fail(result, "waiting for the GPU"));
    /* An abort also ends the work, but it raises the fault first. */
    bool done = result == CUDA_SUCCESS && fault_status(&ctx->job.fault) == CHORALE_OK;
    return done ? PROGRESS_DONE : PROGRESS_NONE;
}

void gpu_executor_release(void *state)
{
    watchdog_release(&((struct gpu_executor *)state)->watchdog);
}
