/* What the interposer keeps for an MPI communicator. It is an attribute, which the communicator's
 * first collective sets. */
#ifndef COLLECTIVES_FRONTENDS_PMPI_COMMS_H
#define COLLECTIVES_FRONTENDS_PMPI_COMMS_H

#include <pthread.h>

#include "collectives/frontends/pmpi/operation.h"
#include "collectives/frontends/pmpi/process.h"
#include "collectives/frontends/pmpi/start.h"

/* A non-blocking call. */
struct request {
    MPI_Request handle; /* first, as the key of a tree */
    struct comm *comm;
    chorale_request *native;    /* NULL while the communicator starts, and if it has failed */
    STAILQ_ENTRY(request) link; /* among the deferred ones, a list's failed ones, or spare ones */
    int error;                  /* once it has failed; it stays until the program is told */
    int index;                  /* then in that list */
    struct operation operation;
};

enum comm_phase { COMM_UNUSED, COMM_STARTING, COMM_READY, COMM_PASSED, COMM_FAILED };

struct comm {
    _Atomic enum comm_phase phase;
    int rank, size;
    struct peers *peers;      /* once it is ready */
    enum route route;         /* of all calls, if they are passed on */
    _Atomic(MPI_Comm) handle; /* the world's, once the program has freed it */
    atomic_uint references;   /* the attribute's, and those of requests */
    LIST_ENTRY(comm) link;

    pthread_mutex_t lock;            /* over the end of COMM_STARTING, and start_watch() */
    STAILQ_HEAD(, request) deferred; /* until then */
    bool has_thread;
    pthread_t thread;
    struct start start;
    char failure[512];
};

void comms_open(void);

/* Returns any mismatch in the last calls. */
chorale_status comms_close(void);

/* NULL if there is no memory. */
struct comm *comm_look_up(MPI_Comm handle);

/* MPI reuses handles, so a thread forgets what it has looked up once any has been freed. */
#define RECENT_COMMS 8
extern atomic_ulong comms_freed;
extern _Thread_local struct recent_comm {
    MPI_Comm handle;
    struct comm *comm;
    unsigned long comms_freed;
} recent_comms[RECENT_COMMS];

/* The same, with no call into MPI for one that the thread has used lately. */
static inline struct comm *comm_find(MPI_Comm handle)
{
    struct recent_comm *recent = &recent_comms[hash_of_handle((uintptr_t)handle) >> 61];
    unsigned long freed = atomic_load_explicit(&comms_freed, memory_order_relaxed);
    if (!recent->comm || recent->handle != handle || recent->comms_freed != freed)
        *recent = (struct recent_comm){handle, comm_look_up(handle), freed};
    return recent->comm;
}

/* Starts Chorale's communicator for a first call. Unless that blocks, it leaves COMM_STARTING. */
void comm_start(struct comm *comm, const char *function, bool blocks);

/* CHORALE_OK if it is ready. Only if it does not block can it be CHORALE_IN_PROGRESS. */
chorale_status comm_await_start(struct comm *comm, bool blocks);

/* Starts the request's operation, now or once the communicator is ready. */
void comm_post(struct request *request);

/* Ends the group of a non-blocking call that gave `status`. Returns NULL after a failure. */
chorale_request *comm_end_group(struct comm *comm, chorale_status status);

static inline bool comm_has_requests(const struct comm *comm)
{
    return comm->references > 1;
}

void comm_destroy(struct comm *comm);

static inline void comm_unref(struct comm *comm)
{
    if (!process_count(&comm->references, -1))
        comm_destroy(comm);
}

/* Logs chorale_last_error(), and fails the other ranks. Returns MPI's code for it. */
int comm_fail(struct comm *comm, const char *function, chorale_status status);

#endif
