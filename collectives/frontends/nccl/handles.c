#include "collectives/frontends/nccl/handles.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ncclComm *comms;

static struct ncclComm **find(ncclComm_t comm)
{
    struct ncclComm **link = &comms;
    while (*link && *link != comm)
        link = &(*link)->next;
    return link;
}

ncclResult_t handle_make(chorale_comm *native, bool is_nonblocking, ncclComm_t awaiting_parent,
                         ncclComm_t *handle)
{
    struct ncclComm *comm = malloc(sizeof *comm);
    if (!comm) {
        chorale_comm_abort(native);
        return refuse(ncclSystemError, "out of memory for a communicator");
    }
    pthread_mutex_lock(&lock);
    *comm = (struct ncclComm){.native = native,
                              .is_nonblocking = is_nonblocking,
                              .next = comms,
                              .awaiting_parent = *find(awaiting_parent)};
    comms = comm;
    pthread_mutex_unlock(&lock);
    *handle = comm;
    return ncclSuccess;
}

static bool look_up(ncclComm_t comm, unsigned borrowers)
{
    pthread_mutex_lock(&lock);
    struct ncclComm *found = *find(comm);
    if (found)
        found->borrowers += borrowers;
    pthread_mutex_unlock(&lock);
    return found;
}

bool handle_is_live(ncclComm_t comm)
{
    return look_up(comm, 0);
}

ncclResult_t handle_borrow(const char *function, ncclComm_t comm)
{
    if (look_up(comm, 1))
        return ncclSuccess;
    return refuse(ncclInvalidArgument, "%s: comm is NULL, or has been destroyed or aborted",
                  function);
}

void handle_return(ncclComm_t comm)
{
    comm->borrowers--;
}

bool handle_claim(ncclComm_t comm)
{
    pthread_mutex_lock(&lock);
    struct ncclComm **link = find(comm), *found = *link;
    if (found)
        *link = found->next;
    for (struct ncclComm *each = comms; each; each = each->next)
        if (each->awaiting_parent == comm)
            each->awaiting_parent = NULL;
    pthread_mutex_unlock(&lock);
    return found;
}

void handle_free(ncclComm_t comm)
{
    while (comm->borrowers)
        sched_yield();
    free(comm);
}

chorale_status handle_poll_children(ncclComm_t parent)
{
    chorale_status status = CHORALE_OK;
    pthread_mutex_lock(&lock);
    for (struct ncclComm *each = comms; each && status == CHORALE_OK; each = each->next) {
        if (each->awaiting_parent != parent)
            continue;
        status = chorale_comm_status(each->native);
        /* A query fails only if the creation has, and a later failure is the child's own. */
        if (status != CHORALE_IN_PROGRESS &&
            (status = chorale_comm_device(each->native, &(int){0})) == CHORALE_OK)
            each->awaiting_parent = NULL;
    }
    pthread_mutex_unlock(&lock);
    return status;
}
