#include "collectives/frontends/mpi/carrier.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>

_Static_assert(sizeof(MPI_Request) <= sizeof(uint64_t), "an MPI_Request must fit in a ticket");

/* The library's threads hold this for reading while they call MPI. MPI_Finalize takes it for
 * writing, and so waits for them. */
static pthread_rwlock_t finalize_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static bool is_finalized;

static int duplicate_key = MPI_KEYVAL_INVALID;

chorale_status check_mpi(int result, const char *call)
{
    if (result == MPI_SUCCESS)
        return CHORALE_OK;
    char cause[MPI_MAX_ERROR_STRING] = "", message[MPI_MAX_ERROR_STRING + 64];
    int length;
    MPI_Error_string(result, cause, &length);
    snprintf(message, sizeof message, "%s failed: %s", call, cause);
    return chorale_error_set(CHORALE_ERR_SYSTEM, message);
}

/* Fails after MPI_Finalize. Call leave() afterwards, even on failure. */
static chorale_status enter(void)
{
    pthread_rwlock_rdlock(&finalize_lock);
    return is_finalized ? chorale_error_set(CHORALE_ERR_SYSTEM,
                                            "MPI_Finalize was called before chorale_comm_destroy")
                        : CHORALE_OK;
}

static chorale_status leave(chorale_status status)
{
    pthread_rwlock_unlock(&finalize_lock);
    return status;
}

static MPI_Comm comm_of(void *context)
{
    return MPI_Comm_f2c((MPI_Fint)(intptr_t)context);
}

/* The analyser cannot follow a request into a ticket. */
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)
static chorale_status start_send(void *context, const void *buffer, size_t bytes, int peer, int tag,
                                 int confirms, uint64_t *ticket)
{
    chorale_status status = enter();
    if (status == CHORALE_OK)
        status =
            check_mpi((confirms ? MPI_Issend : MPI_Isend)(buffer, (int)bytes, MPI_BYTE, peer, tag,
                                                          comm_of(context), (MPI_Request *)ticket),
                      "MPI_Isend");
    return leave(status);
}

static chorale_status start_receive(void *context, void *buffer, size_t bytes, int peer, int tag,
                                    uint64_t *ticket)
{
    chorale_status status = enter();
    if (status == CHORALE_OK)
        status = check_mpi(MPI_Irecv(buffer, (int)bytes, MPI_BYTE,
                                     peer == CHORALE_ANY_PEER ? MPI_ANY_SOURCE : peer, tag,
                                     comm_of(context), (MPI_Request *)ticket),
                           "MPI_Irecv");
    return leave(status);
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

static chorale_status test_request(MPI_Request *request)
{
    int is_done = 0;
    chorale_status status = check_mpi(MPI_Test(request, &is_done, MPI_STATUS_IGNORE), "MPI_Test");
    return status == CHORALE_OK && !is_done ? CHORALE_IN_PROGRESS : status;
}

static chorale_status test(void *context, uint64_t *ticket)
{
    (void)context;
    chorale_status status = enter();
    return leave(status == CHORALE_OK ? test_request((MPI_Request *)ticket) : status);
}

/* MPI cannot cancel a send, or a receive that has been matched. */
static chorale_status cancel(void *context, uint64_t *ticket, int is_receive)
{
    (void)context;
    MPI_Request *request = (MPI_Request *)ticket;
    if (enter() != CHORALE_OK)
        return leave(CHORALE_OK);
    if (is_receive)
        MPI_Cancel(request);
    chorale_status status = test_request(request);
    if (status == CHORALE_IN_PROGRESS)
        MPI_Request_free(request);
    return leave(status);
}

static int on_finalize(MPI_Comm self, int key, void *value, void *context)
{
    (void)self, (void)key, (void)value, (void)context;
    pthread_rwlock_wrlock(&finalize_lock);
    is_finalized = true;
    pthread_rwlock_unlock(&finalize_lock);
    return MPI_SUCCESS;
}

/* MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF. */
static void create_keys(void)
{
    int finalize_key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &duplicate_key, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &finalize_key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, finalize_key, NULL);
}

/* All Chorale communicators made from `mpi_comm` share one duplicate of it. The duplicate is never
 * freed, because a late message could then arrive on an MPI communicator that reuses
 * its context. */
static chorale_status find_duplicate(MPI_Comm mpi_comm, void **context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_keys);
    int found = 0;
    MPI_Comm duplicate;
    MPI_Comm_get_attr(mpi_comm, duplicate_key, context, &found);
    if (found)
        return CHORALE_OK;
    chorale_status status = check_mpi(MPI_Comm_dup(mpi_comm, &duplicate), "MPI_Comm_dup");
    if (status != CHORALE_OK)
        return status;
    MPI_Comm_set_errhandler(duplicate, MPI_ERRORS_RETURN);
    *context = (void *)(intptr_t)MPI_Comm_c2f(duplicate); // NOLINT(performance-no-int-to-ptr)
    return check_mpi(MPI_Comm_set_attr(mpi_comm, duplicate_key, *context), "MPI_Comm_set_attr");
}

#define TOO_LOW(level) \
    "a rank's MPI runs at " #level ", and this transport needs MPI_THREAD_MULTIPLE; ask " \
    "MPI_Init_thread for that"

static const char *unusable_reason(int level, int is_wanted)
{
    if (!is_wanted)
        return "it must be named when chorale_comm_init_mpi() is called";
    return level == MPI_THREAD_SINGLE       ? TOO_LOW(MPI_THREAD_SINGLE)
           : level == MPI_THREAD_FUNNELED   ? TOO_LOW(MPI_THREAD_FUNNELED)
           : level == MPI_THREAD_SERIALIZED ? TOO_LOW(MPI_THREAD_SERIALIZED)
                                            : NULL;
}

chorale_status carrier_open(MPI_Comm mpi_comm, int is_wanted, chorale_carrier *carrier)
{
    int minima[2] = {MPI_THREAD_SINGLE, is_wanted}, *largest_tag, found = 0;
    MPI_Query_thread(&minima[0]);
    chorale_status status = check_mpi(
        MPI_Allreduce(MPI_IN_PLACE, minima, 2, MPI_INT, MPI_MIN, mpi_comm), "MPI_Allreduce");
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &largest_tag, &found);
    *carrier = (chorale_carrier){.size = sizeof *carrier,
                                 .obstacle = unusable_reason(minima[0], minima[1]),
                                 .largest_tag = found ? *largest_tag : INT16_MAX,
                                 .send = start_send,
                                 .receive = start_receive,
                                 .test = test,
                                 .cancel = cancel};
    return status != CHORALE_OK || carrier->obstacle ? status
                                                     : find_duplicate(mpi_comm, &carrier->context);
}
