/* Waiting for a communicator's work, and ending its life. */
#include <inttypes.h>
#include <stdlib.h>

#include "bootstrap/control/control.h"
#include "collectives/comm/comm.h"
#include "lib/backoff.h"
#include "lib/log.h"
#include "transports/channel/channel_proxy.h"
#include "transports/setup/select.h"

chorale_status comms_wait(chorale_comm **comms, size_t count)
{
    chorale_status status = CHORALE_OK;
    struct backoff backoff = {0};
    uint64_t idle_ns = 0;
    while (count) {
        bool moved = false;
        for (size_t i = count; i--;) {
            chorale_comm *comm = comms[i];
            enum progress progress = PROGRESS_DONE;
            if (fault_status(&comm->ctx.job.fault) == CHORALE_OK) {
                progress = comm->executor->poll(comm->executor_state, idle_ns);
            } else {
                if (comm->executor->cancel)
                    comm->executor->cancel(comm->executor_state);
                status = fault_report(&comm->ctx.job.fault);
            }
            moved |= progress != PROGRESS_NONE;
            if (progress == PROGRESS_DONE) {
                comms[i] = comms[--count];
                comms[count] = comm;
            }
        }
        if (moved)
            backoff = (struct backoff){0};
        idle_ns = moved ? 0 : backoff_pause(&backoff);
    }
    return status;
}

static chorale_status refuse_in_group(const char *function)
{
    return fail(CHORALE_ERR_USAGE, "%s: a group that has not ended has calls for this communicator",
                function);
}

static chorale_status await_work(chorale_comm *comm)
{
    chorale_status status = comm_await_start(comm);
    if (status != CHORALE_OK)
        return status;
    for (struct backoff backoff = {0}; runner_is_busy(&comm->runner) || comm->splits;)
        backoff_pause(&backoff);
    return comms_wait(&comm, 1);
}

static chorale_status await_delivery(chorale_comm *comm)
{
    if (await_work(comm) == CHORALE_OK) {
        links_flush(&comm->ctx.links, NEVER);
        comm_flush_channels(comm);
    }
    return chorale_comm_status(comm);
}

static chorale_status hold_during(const char *function, chorale_comm *comm,
                                  chorale_status (*wait)(chorale_comm *))
{
    if (!comm)
        return refuse_null(function, "comm");
    comm_ref(comm);
    chorale_status status = comm->group ? refuse_in_group(function) : wait(comm);
    chorale_status dropped = comm_unref(comm);
    return status == CHORALE_OK ? dropped : status;
}

chorale_status chorale_comm_sync(chorale_comm *comm)
{
    return hold_during(__func__, comm, await_work);
}

chorale_status chorale_comm_flush(chorale_comm *comm)
{
    return hold_during(__func__, comm, await_delivery);
}

/* A blocking executor has work only during a call, or in the runner's hands. */
static bool is_at_rest(chorale_comm *comm)
{
    return !runner_is_busy(&comm->runner) && !comm->splits &&
           (comm->executor->blocks ||
            comm->executor->poll(comm->executor_state, 0) == PROGRESS_DONE);
}

chorale_status chorale_comm_test(chorale_comm *comm)
{
    if (!comm)
        return refuse_null(__func__, "comm");
    chorale_status status = chorale_comm_status(comm);
    if (status != CHORALE_OK)
        return status;
    if (comm->group)
        return refuse_in_group(__func__);
    bool rests = is_at_rest(comm);
    status = fault_report(&comm->ctx.job.fault);
    return status == CHORALE_OK && !rests ? CHORALE_IN_PROGRESS : status;
}

void comm_teardown(chorale_comm *comm)
{
    struct exec_context *ctx = &comm->ctx;
    bool is_abandoned = comm->life == LIFE_BUILT && fault_status(&ctx->job.fault) != CHORALE_OK;
    ctx->device.phase = is_abandoned ? DEVICE_ABANDONED : DEVICE_CLOSING;
    channel_proxy_close(comm->channel_proxy);
    if (comm->executor_state)
        comm->executor->close(comm->executor_state);
    link_table_close(&ctx->link_table);
    rank_table_free(&ctx->planner.rank_table);
    put_bench_close(&comm->put_bench);
    links_close(&ctx->links);
    job_close(&ctx->job);

    device_close(&ctx->device);
}

void comm_log_end(chorale_comm *comm, bool may_use_gpu)
{
    const struct job *job = &comm->ctx.job;
    uint64_t direct;
    if (job->settings.log < LOG_INFO || atomic_exchange(&comm->has_logged_end, true))
        return;
    char detail[64] = "";
    if (fault_status(&job->fault) == CHORALE_OK &&
        (may_use_gpu || !device_is_gpu(&comm->ctx.device)) &&
        comm->executor->count_zero_copies(comm->executor_state, &direct) == CHORALE_OK)
        text_append(detail, sizeof detail, "; %" PRIu64 " skipped staging", direct);
    log_line(LOG_INFO, "%s: ends after %" PRIu64 " calls%s", job->fault.label, job->calls_made,
             detail);
}

chorale_status comm_unref(chorale_comm *comm)
{
    if (atomic_fetch_sub_explicit(&comm->references, 1, memory_order_acq_rel) > 1)
        return CHORALE_OK;
    init_task_join(&comm->init_task);
    chorale_status status = CHORALE_OK;
    if (comm->life == LIFE_BUILT) {
        exit_list_remove(comm);
        comm_log_end(comm, true);
        status = fault_report(&comm->ctx.job.fault);
        runner_close(&comm->runner);
        comm_teardown(comm);
    }
    fd_close(&comm->init_task.cancel_fd); /* the control thread has watched it until now */
    pending_ops_free(&comm->pending_ops);
    free(comm);
    return status;
}

/* The caller holds a reference of its own. An abort may overtake a destroy, so only the first of
 * them drops the handle's. */
static void drop_handle(chorale_comm *comm)
{
    channel_proxy_withdraw(
        comm->channel_proxy); /* now, as another thread's reference may put off the freeing */
    if (!atomic_exchange(&comm->handle_is_dropped, true))
        atomic_fetch_sub(&comm->references, 1);
}

/* A rank that only sent in its last calls has yet to learn of a mismatch in them. One that knows of
 * a mismatch must get the news to those who come later. Any other failure from now on is the
 * peers' own affair. */
static chorale_status check_last_calls(chorale_comm *comm, chorale_status status)
{
    const struct job *job = &comm->ctx.job;
    if (comm->life != LIFE_BUILT || (status != CHORALE_OK && status != CHORALE_ERR_MISMATCH))
        return status;
    control_check_calls(job->control, deadline_after(CHECK_NS));
    return fault_status(&job->fault) == CHORALE_ERR_MISMATCH ? fault_report(&job->fault) : status;
}

chorale_status chorale_comm_destroy(chorale_comm *comm)
{
    if (!comm || comm_is_inherited(comm))
        return CHORALE_OK;
    if (comm->group)
        return refuse_in_group(__func__);
    comm_ref(comm);
    chorale_status status = check_last_calls(comm, await_delivery(comm));
    drop_handle(comm);
    comm_unref(comm);
    return status;
}

void comm_revoke(chorale_comm *comm)
{
    init_task_cancel(comm);
    if (comm->life != LIFE_BUILT)
        return;
    comm->is_revoked = true;
    job_abort(&comm->ctx.job);
    if (comm->channel_proxy)
        channel_proxy_release_kernels(comm->channel_proxy);
    if (comm->executor->release)
        comm->executor->release(comm->executor_state);
}

chorale_status chorale_comm_revoke(chorale_comm *comm)
{
    if (!comm)
        return refuse_null(__func__, "comm");
    if (comm_is_inherited(comm))
        return CHORALE_OK;
    comm_ref(comm); /* its owner may destroy it as soon as a call fails */
    comm_revoke(comm);
    comm_unref(comm);
    return CHORALE_OK;
}

chorale_status chorale_comm_leave(chorale_comm *comm)
{
    if (!comm || comm_is_inherited(comm))
        return CHORALE_OK;
    comm_ref(comm);
    bool is_in_a_call = comm->references > 2; /* beyond the handle's and this function's */
    if (!is_in_a_call && chorale_comm_status(comm) == CHORALE_OK && is_at_rest(comm) &&
        (!comm->channel_proxy ||
         channel_proxy_find_unflushed(comm->channel_proxy, &(uint64_t){0}) == NO_PEER) &&
        links_flush(&comm->ctx.links, deadline_after(SECOND))) {
        comm_log_end(comm, true);
        control_say_goodbye(comm->ctx.job.control);
        if (comm->channel_proxy)
            channel_proxy_say_goodbye(comm->channel_proxy);
    }
    comm_revoke(comm);
    comm_unref(comm);
    return CHORALE_OK;
}

chorale_status chorale_comm_abort(chorale_comm *comm)
{
    if (!comm || comm_is_inherited(comm))
        return CHORALE_OK;
    comm_ref(comm);
    comm_revoke(comm);
    drop_handle(comm);
    comm_unref(comm);
    return CHORALE_OK;
}
