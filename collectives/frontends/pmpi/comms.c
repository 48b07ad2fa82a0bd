#include "collectives/frontends/pmpi/comms.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "collectives/frontends/pmpi/interpose.h"
#include "collectives/frontends/pmpi/process.h"

static int keyval;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, comm) comms;

atomic_ulong comms_freed;
_Thread_local struct recent_comm recent_comms[RECENT_COMMS];

/* Only then can a communicator have processes of another world, which is slow to find out. */
static atomic_bool has_merged;

/* ---- Starting ---- */

chorale_request *comm_end_group(struct comm *comm, chorale_status status)
{
    chorale_comm *host = comm->peers->host;
    chorale_request *native = NULL;
    if (status == CHORALE_OK) {
        chorale_group_end_request(&native);
        return native;
    }
    if (chorale_comm_status(host) == CHORALE_OK)
        chorale_log(CHORALE_LOG_WARNING, chorale_last_error());
    chorale_comm_revoke(host);
    chorale_group_discard();
    return NULL;
}

static void issue(struct request *request)
{
    struct comm *comm = request->comm;
    chorale_group_begin();
    request->native =
        comm_end_group(comm, operation_issue(&request->operation, comm->peers->host, NULL));
}

/* A failure of Chorale's own lets MPI take over only if no call has been deferred. */
static void settle(struct comm *comm, chorale_status status, bool may_pass)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    bool passes = status == CHORALE_ERR_UNAVAILABLE && may_pass;
    if (passes && comm->rank == 0 && !atomic_flag_test_and_set(&has_warned))
        process_log(CHORALE_LOG_WARNING, "a communicator of %d ranks falls back to MPI: %s",
                    comm->size, chorale_last_error());
    if (status != CHORALE_OK)
        snprintf(comm->failure, sizeof comm->failure, "%s", chorale_last_error());
    if (status != CHORALE_OK && !passes)
        chorale_log(CHORALE_LOG_WARNING, comm->failure);
    comm->route = PASSED_NOT_STARTED;
    struct request *request;
    pthread_mutex_lock(&comm->lock);
    if (status == CHORALE_OK)
        STAILQ_FOREACH (request, &comm->deferred, link)
            issue(request);
    comm->phase = status == CHORALE_OK ? COMM_READY : passes ? COMM_PASSED : COMM_FAILED;
    pthread_mutex_unlock(&comm->lock);
}

static void *start_in_background(void *argument)
{
    struct comm *comm = argument;
    chorale_status status;
    pthread_setname_np(pthread_self(), "chorale-pmpi");
    while ((status = start_advance(&comm->start, &comm->peers)) == CHORALE_IN_PROGRESS)
        process_pause(comm->start.start_ns);
    settle(comm, status, false);
    return NULL;
}

void comm_start(struct comm *comm, const char *function, bool blocks)
{
    if (blocks) {
        settle(comm, start_run(comm->handle, function, &comm->start, &comm->peers), true);
        return;
    }
    comm->phase = COMM_STARTING;
    start_begin(comm->handle, function, false, &comm->start);
    sigset_t all, before; /* the program's signals are for its own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    comm->has_thread = pthread_create(&comm->thread, NULL, start_in_background, comm) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!comm->has_thread)
        settle(comm, chorale_error_set(CHORALE_ERR_SYSTEM, "no thread can be started"), false);
}

chorale_status comm_await_start(struct comm *comm, bool blocks)
{
    while (comm->phase == COMM_STARTING) {
        pthread_mutex_lock(&comm->lock);
        start_watch(&comm->start);
        pthread_mutex_unlock(&comm->lock);
        if (!blocks) {
            sched_yield(); /* to the threads that make it */
            return CHORALE_IN_PROGRESS;
        }
        process_pause(comm->start.start_ns);
    }
    return comm->phase == COMM_READY ? CHORALE_OK
                                     : chorale_error_set(CHORALE_ERR_PEER, comm->failure);
}

/* For a collective call that ends the communicator, and so may wait for the other ranks. */
static void join_thread(struct comm *comm)
{
    if (!comm || !comm->has_thread)
        return;
    comm_await_start(comm, true);
    pthread_join(comm->thread, NULL);
    comm->has_thread = false;
    start_end(&comm->start);
}

void comm_post(struct request *request)
{
    struct comm *comm = request->comm;
    bool is_deferred = comm->phase == COMM_STARTING;
    if (is_deferred) {
        pthread_mutex_lock(&comm->lock);
        if ((is_deferred = comm->phase == COMM_STARTING))
            STAILQ_INSERT_TAIL(&comm->deferred, request, link);
        pthread_mutex_unlock(&comm->lock);
    }
    if (!is_deferred && comm->phase == COMM_READY)
        issue(request);
}

/* ---- The attribute ---- */

static struct comm *find_attribute(MPI_Comm handle)
{
    struct comm *comm = NULL;
    int is_found = 0;
    if (process.is_open && handle != MPI_COMM_NULL)
        PMPI_Comm_get_attr(handle, keyval, (void *)&comm, &is_found);
    return is_found ? comm : NULL;
}

static enum route route_of(MPI_Comm handle)
{
    int is_inter = 0, outsiders = 0;
    PMPI_Comm_test_inter(handle, &is_inter);
    if (is_inter)
        return PASSED_INTERCOMMUNICATOR;
    if (has_merged) {
        MPI_Group group, rest;
        PMPI_Comm_group(handle, &group);
        PMPI_Group_difference(group, process.world_group, &rest);
        PMPI_Group_size(rest, &outsiders);
        PMPI_Group_free(&group);
        if (outsiders)
            PMPI_Group_free(&rest);
    }
    return outsiders ? PASSED_OTHER_WORLD : process.parent ? SERVED : PASSED_NOT_STARTED;
}

static struct comm *add_attribute(MPI_Comm handle)
{
    struct comm *comm = malloc(sizeof *comm);
    if (!comm)
        return NULL;
    *comm = (struct comm){.route = route_of(handle),
                          .handle = handle,
                          .references = 1,
                          .lock = PTHREAD_MUTEX_INITIALIZER};
    comm->phase = comm->route == SERVED ? COMM_UNUSED : COMM_PASSED;
    STAILQ_INIT(&comm->deferred);
    PMPI_Comm_rank(handle, &comm->rank);
    PMPI_Comm_size(handle, &comm->size);
    PMPI_Comm_set_attr(handle, keyval, comm);
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&comms, comm, link);
    pthread_mutex_unlock(&lock);
    return comm;
}

struct comm *comm_look_up(MPI_Comm handle)
{
    struct comm *comm = find_attribute(handle);
    return comm ? comm : add_attribute(handle);
}

/* After a timeout MPI may yet write the sum, so one that has failed to start is never freed. */
void comm_destroy(struct comm *comm)
{
    if (comm->phase == COMM_FAILED)
        return;
    pthread_mutex_lock(&lock);
    LIST_REMOVE(comm, link);
    pthread_mutex_unlock(&lock);
    chorale_status status = peers_give_back(comm->peers);
    free(comm);
    if (status != CHORALE_OK)
        process_raise(MPI_COMM_WORLD, process_error_code());
}

static int delete_attribute(MPI_Comm handle, int key, void *value, void *unused)
{
    (void)handle, (void)key, (void)unused;
    struct comm *comm = value;
    comms_freed++;
    comm->handle = MPI_COMM_WORLD;
    comm_unref(comm);
    return MPI_SUCCESS;
}

void comms_open(void)
{
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, delete_attribute, &keyval, NULL);
}

chorale_status comms_close(void)
{
    struct comm *comm, *world = find_attribute(MPI_COMM_WORLD);
    chorale_status status = CHORALE_OK;
    LIST_FOREACH (comm, &comms, link) {
        join_thread(comm);
        status = peers_destroy(comm->peers) == CHORALE_OK ? status : CHORALE_ERR_MISMATCH;
        comm->peers = NULL;
    }
    status = peers_close() == CHORALE_OK ? status : CHORALE_ERR_MISMATCH;
    if (process.parent && (!world || world->phase == COMM_UNUSED))
        start_decline(MPI_COMM_WORLD);
    return status;
}

int comm_fail(struct comm *comm, const char *function, chorale_status status)
{
    char message[sizeof comm->failure];
    snprintf(message, sizeof message, "%s: %s", function, chorale_last_error());
    struct peers *peers = comm->phase == COMM_READY ? comm->peers : NULL;
    /* The library has logged the failures that stay with a communicator. */
    if (status == CHORALE_ERR_ARGUMENT || (peers && chorale_comm_status(peers->host) == CHORALE_OK))
        chorale_log(CHORALE_LOG_WARNING, message);
    if (peers && peers->gpu)
        chorale_comm_revoke(peers->gpu);
    if (peers)
        chorale_comm_revoke(peers->host);
    chorale_error_set(status, message);
    return process_error_code();
}

/* MPI may put off deleting attributes while a request is open, and the start's is. */
INTERPOSE(Comm_free)(MPI_Comm *handle)
{
    join_thread(handle ? find_attribute(*handle) : NULL);
    return NEXT(Comm_free)(handle);
}

INTERPOSE(Comm_disconnect)(MPI_Comm *handle)
{
    join_thread(handle ? find_attribute(*handle) : NULL);
    return NEXT(Comm_disconnect)(handle);
}

INTERPOSE(Intercomm_merge)(MPI_Comm inter, int high, MPI_Comm *merged)
{
    has_merged = true;
    return NEXT(Intercomm_merge)(inter, high, merged);
}
