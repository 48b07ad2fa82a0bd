/* The state of a communicator, and the ways to end it. */
#include "collectives/nccl/comm.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "collectives/nccl/group.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ncclComm *comms;
static pid_t owner;

/* NCCL's programs often end without destroying their communicators, and that is no death. */
static void leave_all(void)
{
    if (getpid() != owner)
        return;
    pthread_mutex_lock(&lock);
    for (struct ncclComm *comm = comms; comm; comm = comm->next) {
        comm->is_revoked = true;
        chorale_comm_leave(comm->native);
    }
    pthread_mutex_unlock(&lock);
}

ncclResult_t comm_adopt(chorale_comm *native, bool is_nonblocking, ncclComm_t awaiting_parent,
                        ncclComm_t *handle)
{
    struct ncclComm *comm = malloc(sizeof *comm);
    if (!comm) {
        chorale_comm_abort(native);
        return refuse(ncclSystemError, "out of memory for a communicator");
    }
    pthread_mutex_lock(&lock);
    *comm = (struct ncclComm){.native = native, .is_nonblocking = is_nonblocking, .next = comms};
    comms = comm;
    for (struct ncclComm *each = comm->next; each; each = each->next) {
        if (each == awaiting_parent) { /* unless it has been aborted meanwhile */
            comm->awaiting_parent = each;
            each->awaited_children++;
        }
    }
    if (owner != getpid()) { /* this late, it runs before CUDA's own handlers */
        owner = getpid();
        atexit(leave_all);
    }
    pthread_mutex_unlock(&lock);
    *handle = comm;
    return ncclSuccess;
}

static void stop_awaiting(struct ncclComm *child)
{
    if (child->awaiting_parent)
        child->awaiting_parent->awaited_children--;
    child->awaiting_parent = NULL;
}

/* Frees the handle, unless an abort has overtaken a destroy and done that. */
static void forget(struct ncclComm *comm)
{
    pthread_mutex_lock(&lock);
    struct ncclComm **link = &comms;
    while (*link && *link != comm)
        link = &(*link)->next;
    if (*link) {
        *link = comm->next;
        stop_awaiting(comm);
        for (struct ncclComm *each = comms; each; each = each->next)
            if (each->awaiting_parent == comm)
                stop_awaiting(each);
        free(comm);
    }
    pthread_mutex_unlock(&lock);
}

/* A child's failure is given once. */
static chorale_status poll_children(struct ncclComm *parent)
{
    chorale_status status = CHORALE_OK;
    pthread_mutex_lock(&lock);
    for (struct ncclComm *each = comms; each && status == CHORALE_OK; each = each->next)
        if (each->awaiting_parent == parent &&
            (status = chorale_comm_status(each->native)) != CHORALE_IN_PROGRESS)
            stop_awaiting(each);
    pthread_mutex_unlock(&lock);
    return status;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state)
{
    if (!comm || !state)
        return refuse_null(__func__, comm ? "asyncError" : "comm");
    chorale_status status = comm->awaited_children ? poll_children(comm) : CHORALE_OK;
    if (status == CHORALE_OK && !comm->is_revoked) {
        status = comm->is_finalizing ? chorale_comm_test(comm->native)
                                     : chorale_comm_status(comm->native);
        if (status != CHORALE_IN_PROGRESS)
            comm->is_finalizing = false;
        if (comm->is_revoked) /* meanwhile */
            status = CHORALE_OK;
    }
    *state = result_of(status);
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    if (!comm)
        return ncclSuccess;
    if (comm->is_revoked)
        return refuse(ncclInvalidUsage, "%s: the communicator has been revoked", __func__);
    if (!comm->is_nonblocking)
        return result_of(chorale_comm_sync(comm->native));
    comm->is_finalizing = true;
    return group_note_progress(ncclInProgress);
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags)
{
    if (flags)
        return refuse(ncclInvalidArgument, "%s: revokeFlags is %d, but must be 0", __func__, flags);
    if (!comm)
        return ncclSuccess;
    comm->is_revoked = true;
    return result_of(chorale_comm_revoke(comm->native));
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    chorale_comm *native = comm_native(comm);
    forget(comm);
    chorale_comm_leave(native);
    return result_of(chorale_comm_abort(native));
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    if (!comm || comm->is_revoked)
        return ncclCommAbort(comm);
    /* The handle stays during the wait, so that an abort can end that. */
    chorale_comm *native = comm->native;
    chorale_status status = chorale_comm_sync(native);
    if (status == CHORALE_ERR_USAGE || status == CHORALE_ERR_ABORTED)
        return result_of(status);
    forget(comm);
    return result_of(chorale_comm_destroy(native));
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *size)
{
    return result_of(chorale_comm_size(comm_native(comm), size));
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    return result_of(chorale_comm_rank(comm_native(comm), rank));
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    return result_of(chorale_comm_device(comm_native(comm), device));
}
