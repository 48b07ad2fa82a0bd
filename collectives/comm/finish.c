/* Waiting for a communicator's work, and ending its life. */
#include <stdlib.h>

#include "collectives/comm/comm.h"
#include "lib/backoff.h"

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
            if (fault_status(&comm->shop.job.fault) == CHORALE_OK)
                progress = comm->executor->poll(comm->executor_state, idle_ns);
            else
                status = fault_report(&comm->shop.job.fault);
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

chorale_status chorale_comm_sync(chorale_comm *comm)
{
    if (!comm)
        return refuse_null(__func__, "comm");
    comm_hold(comm);
    chorale_status status = comms_wait(&comm, 1);
    comm_drop(comm);
    return status;
}

/* Afterwards nothing runs on the device, and what it sent is on its way. */
static void stop_executor(chorale_comm *comm)
{
    if (comm->executor_state)
        comm->executor->close(comm->executor_state);
    comm->executor_state = NULL;
    links_flush(&comm->shop.links);
}

void comm_free(chorale_comm *comm)
{
    struct workshop *shop = &comm->shop;
    stop_executor(comm);
    wiring_close(&shop->wiring);
    roster_free(&shop->planner.roster);
    links_close(&shop->links);
    job_close(&shop->job);
    device_close(&shop->device);
    free(comm->agenda.calls);
    free(comm);
}

chorale_status comm_drop(chorale_comm *comm)
{
    if (atomic_fetch_sub_explicit(&comm->references, 1, memory_order_acq_rel) > 1)
        return CHORALE_OK;
    comms_wait(&comm, 1);
    stop_executor(comm);
    chorale_status status = fault_report(&comm->shop.job.fault);
    comm_free(comm);
    return status;
}

chorale_status chorale_comm_destroy(chorale_comm *comm)
{
    return comm ? comm_drop(comm) : CHORALE_OK;
}

chorale_status chorale_comm_abort(chorale_comm *comm)
{
    if (!comm)
        return CHORALE_OK;
    struct job *job = &comm->shop.job;
    fault_raise(&job->fault, CHORALE_ERR_ABORTED, "%s aborted the communicator",
                job_name(job, job->rank).text);
    if (comm->executor->release)
        comm->executor->release(comm->executor_state);
    comm_drop(comm);
    return CHORALE_OK;
}
