/* The entry points that wait for a communicator's work, and that end it. */

#include "bootstrap/control/failure_ring.h"
#include "collectives/api/checks.h"
#include "collectives/comm/async.h"
#include "collectives/comm/progress.h"
#include "collectives/comm/windows.h"
#include "lib/backoff.h"
#include "transports/channel/channel_proxy.h"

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
    async_drain(comm);
    for (struct backoff backoff = {0}; comm->children;)
        backoff_pause(&backoff);
    return comms_wait(&comm, 1);
}

static chorale_status await_delivery(chorale_comm *comm)
{
    if (await_work(comm) == CHORALE_OK) {
        windows_await_peers(comm);
        links_flush(&comm->ctx.links, NEVER);
        comm_flush_channels(comm);
    }
    if (comm->channel_proxy && fault_status(&comm->ctx.job.fault) != CHORALE_OK)
        channel_proxy_revoke_keys(comm->channel_proxy);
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

static bool has_host_work(const chorale_comm *comm)
{
    return async_is_busy(comm) || comm->children;
}

/* A blocking executor has work only during a call, or in requests. */
static bool is_at_rest(chorale_comm *comm)
{
    return !has_host_work(comm) && (comm->executor->blocks ||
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
    async_advance(comm);
    bool rests = is_at_rest(comm);
    status = fault_report(&comm->ctx.job.fault);
    return status == CHORALE_OK && !rests ? CHORALE_IN_PROGRESS : status;
}

/* The caller holds a reference of its own. An abort may overtake a destroy, so only the first of
 * them drops the handle's. */
static void drop_handle(chorale_comm *comm)
{
    /* These come now, as another thread's reference may put off the freeing. */
    windows_stop(comm);
    channel_proxy_withdraw(comm->channel_proxy);
    if (!atomic_exchange(&comm->handle_is_dropped, true))
        atomic_fetch_sub(&comm->references, 1);
}

/* A rank that only sent in its last calls has yet to learn of a mismatch in them. One that knows of
 * a mismatch must get the news to those who come later. Any other failure from now on is the
 * peers' own affair. */
static chorale_status check_last_calls(chorale_comm *comm, chorale_status status)
{
    const struct job *job = &comm->ctx.job;
    if (comm->state != COMM_BUILT || (status != CHORALE_OK && status != CHORALE_ERR_MISMATCH))
        return status;
    if (!links_are_unused(&comm->ctx.links))
        ring_check_calls(job->ring, deadline_after(CHECK_NS));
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
    if (!is_in_a_call && chorale_comm_status(comm) == CHORALE_OK && !has_host_work(comm) &&
        (!comm->channel_proxy ||
         channel_proxy_find_unflushed(comm->channel_proxy, &(uint64_t){0}) == NO_PEER) &&
        links_flush(&comm->ctx.links, deadline_after(SECOND))) {
        comm_log_end(comm, false); /* a thread that waits for the stream can hold up CUDA calls */
        ring_leave(comm->ctx.job.ring);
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
