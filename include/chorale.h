/* Chorale: collective communication for GPU and CPU ranks.
 *
 * Errors. A call that fails returns a status and leaves a message in chorale_last_error().
 * CHORALE_ERR_ARGUMENT and CHORALE_ERR_USAGE mean that nothing was done and the communicator is
 * still usable. Any other failure of a communicator sticks to it and reaches all of its ranks.
 *
 * Threads. One thread at a time may use a communicator, except for the queries,
 * chorale_comm_revoke() and chorale_comm_abort(). Different communicators are independent.
 *
 * Processes. One that ends without destroying its communicators fails their other ranks. A forked
 * child must not use its parent's. */
#ifndef CHORALE_H
#define CHORALE_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CHORALE_VERSION_MAJOR 0
#define CHORALE_VERSION_MINOR 1
#define CHORALE_VERSION_PATCH 0
#define CHORALE_VERSION \
    (CHORALE_VERSION_MAJOR * 10000 + CHORALE_VERSION_MINOR * 100 + CHORALE_VERSION_PATCH)

typedef enum chorale_status {
    CHORALE_OK = 0,
    CHORALE_ERR_ARGUMENT = 1,    /* a bad argument or setting */
    CHORALE_ERR_USAGE = 2,       /* a call that is not allowed at this point */
    CHORALE_ERR_UNAVAILABLE = 3, /* no such device, or no transport that reaches a peer */
    CHORALE_ERR_SYSTEM = 4,      /* the operating system, or MPI, refused something */
    CHORALE_ERR_CUDA = 5,        /* the CUDA driver refused something */
    CHORALE_ERR_MISMATCH = 6,    /* ranks disagree about a call, a setting or the version */
    CHORALE_ERR_PEER = 7,        /* another rank died, aborted or could not start */
    CHORALE_ERR_TIMEOUT = 8,     /* another rank did not arrive within the timeout */
    CHORALE_ERR_ABORTED = 9      /* this rank revoked or aborted the communicator */
} chorale_status;

typedef enum chorale_type {
    CHORALE_INT8 = 0,
    CHORALE_UINT8 = 1,
    CHORALE_INT32 = 2,
    CHORALE_UINT32 = 3,
    CHORALE_INT64 = 4,
    CHORALE_UINT64 = 5,
    CHORALE_FLOAT16 = 6,
    CHORALE_FLOAT32 = 7,
    CHORALE_FLOAT64 = 8,
    CHORALE_BFLOAT16 = 9,
    CHORALE_FLOAT8_E4M3 = 10, /* no infinities; the largest value is 448 */
    CHORALE_FLOAT8_E5M2 = 11
} chorale_type;

typedef enum chorale_op {
    CHORALE_SUM = 0,
    CHORALE_PROD = 1,
    CHORALE_MAX = 2,
    CHORALE_MIN = 3,
    CHORALE_AVG = 4
} chorale_op;

typedef struct chorale_comm chorale_comm;

/* The same type as cudaStream_t and CUstream. CPU ranks pass NULL. */
typedef struct CUstream_st *chorale_stream;

/* Names one communicator that is about to be made. Plain bytes, which include a secret. */
typedef struct chorale_id {
    unsigned char bytes[128];
} chorale_id;

/* The calling thread's current GPU; if it has none, the visible GPU that the rank's number on its
 * node picks; with no GPU at all, the host. */
#define CHORALE_DEVICE_AUTO (-1)
#define CHORALE_DEVICE_HOST (-2)

#define CHORALE_TIMEOUT_NONE (-1.0)

/* What happens when a failed GPU call has held its stream for 30 seconds. */
typedef enum chorale_on_error {
    CHORALE_ON_ERROR_DEFAULT = 0,
    CHORALE_ON_ERROR_EXIT = 1, /* print the cause and end the process */
    CHORALE_ON_ERROR_HOLD = 2  /* keep holding until the communicator is aborted or destroyed */
} chorale_on_error;

/* Start from CHORALE_CONFIG_INIT, not from zeros: device 0 is the first GPU. Any other field left
 * at 0 or NULL follows the setting in brackets. Strings are copied. */
typedef struct chorale_config {
    size_t size;               /* of this struct, so that it can grow */
    int device;                /* a CUDA ordinal, CHORALE_DEVICE_AUTO or CHORALE_DEVICE_HOST */
    int max_blocks;            /* thread blocks that one call may use [CHORALE_MAX_BLOCKS] */
    chorale_on_error on_error; /* [CHORALE_ON_ERROR] */
    double timeout_s;          /* seconds, or CHORALE_TIMEOUT_NONE [CHORALE_TIMEOUT] */
    const char *name;          /* shown in messages */
    const char *transports;    /* the allowed ones in order, as in "shm,tcp" [CHORALE_TRANSPORT] */
} chorale_config;

#define CHORALE_CONFIG_INIT \
    { \
        sizeof(chorale_config), CHORALE_DEVICE_AUTO, 0, CHORALE_ON_ERROR_DEFAULT, 0.0, NULL, NULL \
    }

/* ---- Names. The strings are static, and any thread may ask. ---- */

/* The CHORALE_VERSION of the library that is running. */
int chorale_version(void);

/* Describes the calling thread's latest failure. Valid until that thread's next call. */
const char *chorale_last_error(void);

const char *chorale_status_name(chorale_status status);

/* These enums are numbered from 0 with no gaps. Past the last, these give NULL or 0. */
const char *chorale_type_name(chorale_type type);
size_t chorale_type_bytes(chorale_type type);
const char *chorale_op_name(chorale_op op);

/* ---- Communicators ---- */

/* Opens a meeting point in this process, which must live until all ranks have joined. Hand the id
 * to every rank by any means. An id serves one attempt to make a communicator, and keeps a thread
 * until that is over. */
chorale_status chorale_id_create(chorale_id *id);

/* Joins as `rank` of `size`, and blocks until all ranks have. The ranks must be all GPU ranks or
 * all CPU ranks. `config` may be NULL. The shortest of their timeouts bounds the wait. On failure
 * *comm is NULL. */
chorale_status chorale_comm_init_id(const chorale_id *id, int rank, int size,
                                    const chorale_config *config, chorale_comm **comm);

/* Blocks until the calls made so far have finished, or the communicator has failed. It cannot see
 * graph replays: wait for those on their stream, polling chorale_comm_status(). */
chorale_status chorale_comm_sync(chorale_comm *comm);

/* Returns the communicator's failure, if it has one, without waiting. */
chorale_status chorale_comm_status(const chorale_comm *comm);

/* Waits as chorale_comm_sync() does, delivers what this rank has sent, and frees the communicator,
 * also if it returns a failure other than CHORALE_ERR_USAGE. Other ranks need not call it at the
 * same time. Graphs that hold its calls must have finished, and must not be replayed again. NULL is
 * accepted. */
chorale_status chorale_comm_destroy(chorale_comm *comm);

/* Ends every call in progress with CHORALE_ERR_ABORTED, and fails the other ranks. The outputs of
 * unfinished calls are undefined. It needs no peer and frees nothing, so any thread may call it at
 * any time, also more than once. */
chorale_status chorale_comm_revoke(chorale_comm *comm);

/* Revokes the communicator and frees it. Another thread may be blocked in a call on it, but must
 * not start one: where that cannot be known, revoke, and let that thread destroy. NULL is
 * accepted. */
chorale_status chorale_comm_abort(chorale_comm *comm);

chorale_status chorale_comm_rank(const chorale_comm *comm, int *rank);
chorale_status chorale_comm_size(const chorale_comm *comm, int *size);
chorale_status chorale_comm_node_rank(const chorale_comm *comm, int *node_rank);

/* A CUDA ordinal, or CHORALE_DEVICE_HOST. */
chorale_status chorale_comm_device(const chorale_comm *comm, int *device);

/* The static name of the transport that reaches `peer`, or "self". */
chorale_status chorale_comm_transport(const chorale_comm *comm, int peer, const char **name);

/* ---- Communication ----
 *
 * On GPU ranks a call is ordered on `stream`, returns at once, and may be captured in a CUDA graph.
 * A communicator's eager calls run in the order made, whatever their streams, and so do those of
 * one capture; ordering graph replays against each other and against eager calls is up to the
 * caller. On CPU ranks `stream` is NULL and the call blocks.
 *
 * Buffers must be aligned to their element, and may be NULL if the count is 0. All ranks make the
 * same collective calls in the same order, with the same count, type and operator. */

/* Combines the `count` elements of every rank's `send` into every rank's `recv`, with the same bits
 * everywhere. In place if send == recv; the buffers must not overlap otherwise. */
chorale_status chorale_allreduce(const void *send, void *recv, size_t count, chorale_type type,
                                 chorale_op op, chorale_comm *comm, chorale_stream stream);

/* Puts rank r's `count` elements at element r * count of every rank's `recv`. In place if `send` is
 * this rank's part of `recv`; the buffers must not overlap otherwise. */
chorale_status chorale_allgather(const void *send, void *recv, size_t count, chorale_type type,
                                 chorale_comm *comm, chorale_stream stream);

/* There are no tags: the n-th send to a peer meets that peer's n-th receive from this rank, and the
 * two must have the same size in bytes. A send may wait for its receive, so two ranks that both
 * send first can deadlock unless each puts its send and receive in one group. A send to oneself
 * needs its receive in the same group. */
chorale_status chorale_send(const void *buffer, size_t count, chorale_type type, int peer,
                            chorale_comm *comm, chorale_stream stream);
chorale_status chorale_recv(void *buffer, size_t count, chorale_type type, int peer,
                            chorale_comm *comm, chorale_stream stream);

/* The calling thread's calls between these two are checked and noted, and start at the outermost
 * chorale_group_end(). A group's sends and receives progress together, but may wait for its
 * collectives. So they must not depend on each other's buffers or on a collective's, and no rank's
 * collective may depend on them. A call that was refused is left out, and the rest of the group
 * still runs. A group always has room for CHORALE_MAX_TRANSFERS sends and receives on each
 * communicator, and may refuse more. */
chorale_status chorale_group_begin(void);
chorale_status chorale_group_end(void);

#define CHORALE_MAX_TRANSFERS 1024

#ifdef __cplusplus
}
#endif

#endif
