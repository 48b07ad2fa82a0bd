/* Chorale: collective communication for GPU and CPU ranks.
 *
 * Each function's comment ends with a tag of four fields, which use these words.
 *
 * Blocks   no         It waits for no other rank and no queued work.
 *          for ...    It waits for that, or until there is a failure.
 *          on CPUs    A CPU rank waits until its part is done, and a GPU rank only queues it. In a
 *                     group both return at once, and the group's end does this for them.
 *          in CUDA    It waits only where the driver does, which may be behind other GPU work.
 * Threads  any        Any threads, at the same time, while nothing frees the handle.
 *          one        One thread at a time for each communicator, channel or request. An open group
 *                     is using the communicators that it has calls for.
 *          own        Any threads. It acts on the calling thread's own state.
 * Owns     nothing    No ownership passes, and no argument is kept. Strings stay the library's.
 *          gives x    The caller gets x, and must end it.
 *          frees x    It ends x.
 *          borrows x  x stays the caller's, but must last while the library uses it. Buffers must
 *                     be left alone until the work on them has finished.
 * Errors   none       It cannot fail.
 *          ARGUMENT   CHORALE_ERR_ARGUMENT, and so on for the other names.
 *          sticky     The communicator's failure, new or earlier. It may be any but ARGUMENT and
 *                     USAGE. It stays with the communicator, and reaches all of its ranks.
 *          start-up   A failure to make a communicator, which may be any but USAGE.
 *
 * Errors. A call that fails returns a status and leaves a message in chorale_last_error(). Only a
 * sticky failure harms a communicator. CHORALE_ERR_ARGUMENT and CHORALE_ERR_USAGE mean that nothing
 * was done, except where a function says otherwise. But a refused collective, split or shrink, or a
 * refused send or receive with a valid peer, still counts in the order of calls. That is harmless
 * if all ranks concerned refuse it. Otherwise it is a mismatch, or fails the others' split or
 * shrink. Once a failed call has given its buffers back, no other rank writes them or relies on
 * them.
 *
 * Threads. Different communicators are independent. Ranks may be processes or threads, or one
 * thread may drive several in a group.
 *
 * Creation. Whatever its tag says, a call that needs a communicator first waits for a creation that
 * goes on in the background, and returns its failure. chorale_comm_status(), chorale_comm_test(),
 * revoking and aborting do not wait for it to complete; chorale_comm_init_id() has the details.
 *
 * Processes. One that exits with its calls finished leaves its communicators as destroying would,
 * after its own exit handlers. One that ends in any other way fails their other ranks. In a
 * forked child, destroying, revoking or aborting one of the parent's does nothing, and other calls
 * on it give CHORALE_ERR_USAGE, whatever their tags say. */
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
    CHORALE_ERR_ABORTED = 9,     /* this rank revoked or aborted the communicator */
    CHORALE_IN_PROGRESS = 10     /* no failure; only from the functions that say so */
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
    CHORALE_FLOAT8_E5M2 = 11,
    CHORALE_INT16 = 12,
    CHORALE_UINT16 = 13,
    CHORALE_COMPLEX64 = 14, /* two float32, the real part first */
    CHORALE_COMPLEX128 = 15,

    /* Pairs of a value and its index, each laid out as a C struct of the two, padding included.
     * In the result of MINLOC or MAXLOC, CPU ranks leave that as it is, and GPU ranks write it. */
    CHORALE_FLOAT32_INT32 = 16,
    CHORALE_FLOAT64_INT32 = 17,
    CHORALE_INT32_INT32 = 18,
    CHORALE_INT64_INT32 = 19
} chorale_type;

/* Complex types take only sums, products and averages, and pairs only the last two operators. */
typedef enum chorale_op {
    CHORALE_SUM = 0,
    CHORALE_PROD = 1,
    CHORALE_MAX = 2,
    CHORALE_MIN = 3,
    CHORALE_AVG = 4,
    CHORALE_BAND = 5, /* these six are for integers */
    CHORALE_BOR = 6,
    CHORALE_BXOR = 7,
    CHORALE_LAND = 8, /* any value but 0 is true */
    CHORALE_LOR = 9,
    CHORALE_LXOR = 10,
    CHORALE_MINLOC = 11, /* of equal values, the lower index wins */
    CHORALE_MAXLOC = 12,
    CHORALE_OP_NONE = 0x7fffffff /* no operator; those that are created lie below it */
} chorale_op;

typedef struct chorale_comm chorale_comm;
typedef struct chorale_request chorale_request;
typedef struct chorale_registration chorale_registration;
typedef struct chorale_win chorale_win;

/* The same type as cudaStream_t and CUstream. CPU ranks pass NULL. */
typedef struct CUstream_st *chorale_stream;

/* Names one communicator that is about to be made. Plain bytes, which include a secret. */
typedef struct chorale_id {
    unsigned char bytes[128];
} chorale_id;

/* The calling thread's current GPU; if it has none, the GPU whose number is the node rank modulo
 * the number of visible GPUs; with no GPU at all, the host. */
#define CHORALE_DEVICE_AUTO (-1)
#define CHORALE_DEVICE_HOST (-2)

#define CHORALE_TIMEOUT_NONE (-1.0)

/* What happens when a failed GPU call has held its stream for CHORALE_HOLD_TIMEOUT. */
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
    int nonblocking;           /* if not 0, creation goes on in the background */
    int reserved;              /* must be 0 */
} chorale_config;

#define CHORALE_CONFIG_INIT \
    { \
        sizeof(chorale_config), CHORALE_DEVICE_AUTO, 0, CHORALE_ON_ERROR_DEFAULT, 0.0, NULL, NULL, \
            0, 0 \
    }

/* ---- Names. The strings are static. ---- */

/* The CHORALE_VERSION of the library that is running.
 * Blocks: no. Threads: any. Owns: nothing. Errors: none. */
int chorale_version(void);

/* Describes the calling thread's latest failure. Valid until that thread's next call.
 * Blocks: no. Threads: own. Owns: nothing. Errors: none. */
const char *chorale_last_error(void);

/* Never NULL, even for a number that is no status.
 * Blocks: no. Threads: any. Owns: nothing. Errors: none. */
const char *chorale_status_name(chorale_status status);

/* Types and built-in operators are numbered from 0 with no gaps. Past the last, the names are NULL
 * and the size is 0.
 * Blocks: no. Threads: any. Owns: nothing. Errors: none. */
const char *chorale_type_name(chorale_type type);
size_t chorale_type_bytes(chorale_type type);
const char *chorale_op_name(chorale_op op);

/* The transports that this library knows, from 0 up, and NULL past the last. Their numbers may
 * differ between versions.
 * Blocks: no. Threads: any. Owns: nothing. Errors: none. */
const char *chorale_transport_name(int index);

/* ---- Communicators ---- */

/* Opens a rendezvous server in this process, which must live until all ranks have joined. Hand the
 * id to every rank by any means. An id serves one attempt to make a communicator, and keeps a
 * thread until that is over.
 * Blocks: no. Threads: any. Owns: gives *id. Errors: ARGUMENT, UNAVAILABLE, SYSTEM. */
chorale_status chorale_id_create(chorale_id *id);

/* Closes the rendezvous server of an id that no rank is going to use. Any process may call it.
 * Blocks: for the server. Threads: any. Owns: frees *id.
 * Errors: ARGUMENT, SYSTEM, MISMATCH, PEER, TIMEOUT. */
chorale_status chorale_id_discard(const chorale_id *id);

#define CHORALE_MAX_RANKS (1 << 20)

/* Joins as `rank` of `size`, and blocks until all ranks have. The ranks must be all GPU ranks or
 * all CPU ranks. `config` may be NULL. The shortest of their timeouts bounds the wait. On failure
 * *comm is NULL. A rank with a bad config or setting still joins, to fail the others.
 *
 * Inside a group, or with config.nonblocking, it sets *comm and returns at once. That handle must
 * be destroyed or aborted even if creation then fails, and aborting it ends the wait for other
 * ranks. The group's end waits for creation unless config.nonblocking is set. So does any call that
 * needs the communicator, while chorale_comm_status() and the queries of rank and size do not.
 * Blocks: for all ranks. Threads: any. Owns: gives *comm. Errors: start-up. */
chorale_status chorale_comm_init_id(const chorale_id *id, int rank, int size,
                                    const chorale_config *config, chorale_comm **comm);

/* The same for ranks that share no id, but an address such as "node1:29500" and a secret of at
 * least 16 characters. Rank 0 runs on that host and opens the port, which is free again on return.
 * The ranks may start in any order. Whoever has the secret can join in a rank's place. A NULL
 * secret stands for CHORALE_SECRET; without that, only the same user on the same host is admitted.
 * Blocks: for all ranks. Threads: any. Owns: gives *comm. Errors: start-up. */
chorale_status chorale_comm_init_address(const char *address, const char *secret, int rank,
                                         int size, const chorale_config *config,
                                         chorale_comm **comm);

/* The color of a rank that joins no new communicator. */
#define CHORALE_SPLIT_NONE (-1)

/* Collective over `parent`. The ranks that give the same `color`, from 0 up, get a communicator in
 * which they are ordered by `key` and then by their rank in `parent`. With CHORALE_SPLIT_NONE,
 * *comm is NULL. The new communicator is independent of `parent`, and is on the same device. It
 * inherits each field that `config` leaves at its default, except `nonblocking`; `config` may be
 * NULL. A parent that has failed can be split once all of its ranks have revoked it. Otherwise as
 * chorale_comm_init_id(), but the queries of rank and size wait too. Its first call also waits for
 * the peers' processes to make their links. If it is refused on one rank, the others get
 * CHORALE_ERR_PEER, and `parent` is unharmed.
 * Blocks: for all ranks. Threads: one. Owns: gives *comm. Errors: start-up, sticky. */
chorale_status chorale_comm_split(chorale_comm *parent, int color, int key,
                                  const chorale_config *config, chorale_comm **comm);

/* A split that only its own ranks call, as with MPI_Comm_create_group(). They give the same list of
 * `count` ranks of `parent`, which becomes their order, and a `tag` that this list has not had with
 * `parent`. Such calls need no order among themselves or with other splits. CHORALE_START_TIMEOUT
 * does not apply, and to the others a rank that has a bad list is only late. `parent` must not have
 * failed. Otherwise as chorale_comm_split().
 * Blocks: for those ranks. Threads: any. Owns: gives *comm. Errors: start-up, sticky. */
chorale_status chorale_comm_split_among(chorale_comm *parent, const int *ranks, int count,
                                        unsigned long long tag, const chorale_config *config,
                                        chorale_comm **comm);

/* Collective over `parent`, whose ranks keep their numbers in a new communicator of `size`. One or
 * more of them give the same `id` from chorale_id_create(), and the others NULL. The ranks that are
 * added call chorale_comm_init_id() with it, and need the same settings. `parent` stays as it is.
 * Otherwise as chorale_comm_split().
 * Blocks: for all ranks. Threads: one. Owns: gives *comm. Errors: start-up, sticky. */
chorale_status chorale_comm_grow(chorale_comm *parent, const chorale_id *id, int size,
                                 const chorale_config *config, chorale_comm **comm);

/* Lists, in order, the ranks that are gone or do not answer within CHORALE_NETWORK_TIMEOUT, or the
 * communicator's timeout if that is shorter. `ranks` has room for the communicator's size. It works
 * after a failure, and needs no call from the others. If several sets of survivors each shrink by
 * such a list, at most one succeeds. So it gives CHORALE_ERR_PEER, and a count of 0, if others may
 * go on without this rank. To list a rank that is only silent, more than half of all ranks must
 * answer, or half with rank 0 among them.
 * Blocks: for the answers. Threads: any. Owns: nothing. Errors: ARGUMENT, SYSTEM, PEER. */
chorale_status chorale_comm_lost_ranks(chorale_comm *comm, int *ranks, int *count);

/* Makes a communicator of the ranks of `parent` that are not among the `count` in `excluded`, in
 * the same order. Those ranks all call it, with the same list; the others need not exist. `parent`
 * may have failed or been revoked, and its held streams then go on. Destroy or abort it afterwards.
 * If a further rank dies meanwhile, it fails within 5 s, and may be tried again. It takes any list
 * on trust, even one that leaves a minority. Otherwise as chorale_comm_split().
 * Blocks: for the ranks that remain. Threads: one. Owns: gives *comm. Errors: start-up. */
chorale_status chorale_comm_shrink(chorale_comm *parent, const int *excluded, int count,
                                   const chorale_config *config, chorale_comm **comm);

/* Goes on after a failure: it revokes `failed`, shrinks it by its lost ranks, tries again if more
 * are lost meanwhile, and aborts it. All survivors call it, or run that loop themselves. At most
 * one group of them gets a communicator; the others get the error of chorale_comm_lost_ranks(). It
 * waits for a survivor that is late for up to three times the timeout. `config` is as for
 * chorale_comm_split(), but the call always blocks, and is refused in a group. It frees `failed`
 * also if it returns a failure other than CHORALE_ERR_USAGE, and the others then go on without it.
 * Blocks: for the survivors. Threads: one. Owns: frees failed, gives *comm.
 * Errors: USAGE, start-up. */
chorale_status chorale_comm_recover(chorale_comm *failed, const chorale_config *config,
                                    chorale_comm **comm);

/* Blocks until the calls made so far have finished, or the communicator has failed. It waits for
 * graph replays too, except for calls inside a conditional node or with CHORALE_ORDER_GRAPHS=off:
 * wait for those on their stream, polling chorale_comm_status(). It is refused while an open group
 * has calls for the communicator.
 * Blocks: for its calls. Threads: one. Owns: nothing. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_comm_sync(chorale_comm *comm);

/* The same, but it returns CHORALE_IN_PROGRESS instead of blocking.
 * Blocks: no. Threads: one. Owns: nothing. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_comm_test(chorale_comm *comm);

/* Returns the communicator's failure if it has one, or CHORALE_IN_PROGRESS while it is being
 * created, without waiting.
 * Blocks: no. Threads: any. Owns: nothing. Errors: ARGUMENT, sticky. */
chorale_status chorale_comm_status(const chorale_comm *comm);

/* Waits as chorale_comm_sync() does, delivers what this rank has sent, and frees the communicator,
 * also if it returns a failure other than CHORALE_ERR_USAGE. Other ranks need not call it at the
 * same time. It reports a mismatch between its last collectives and those that they have made.
 * Graphs that hold its calls must have finished, and must not be replayed again. Its registrations
 * and channels end with it. NULL is accepted.
 * Blocks: for its calls and their delivery. Threads: one. Owns: frees comm.
 * Errors: USAGE, sticky. */
chorale_status chorale_comm_destroy(chorale_comm *comm);

/* Ends every call in progress with CHORALE_ERR_ABORTED, and fails the other ranks. The outputs of
 * unfinished calls are undefined. It needs no peer and frees nothing, so any thread may call it at
 * any time, also more than once. It waits only for a creation in the background to give up.
 * Blocks: no. Threads: any. Owns: nothing. Errors: ARGUMENT. */
chorale_status chorale_comm_revoke(chorale_comm *comm);

/* Revokes the communicator and frees it. Another thread may be blocked in a call on it, but must
 * not start one: where that cannot be known, revoke, and let that thread destroy. NULL is accepted.
 * Blocks: no. Threads: any. Owns: frees comm. Errors: none. */
chorale_status chorale_comm_abort(chorale_comm *comm);

/* This rank's number, the number of ranks, and this rank's number among those of its node.
 * Blocks: no. Threads: any. Owns: nothing. Errors: ARGUMENT. */
chorale_status chorale_comm_rank(const chorale_comm *comm, int *rank);
chorale_status chorale_comm_size(const chorale_comm *comm, int *size);
chorale_status chorale_comm_node_rank(const chorale_comm *comm, int *node_rank);

/* A CUDA ordinal, or CHORALE_DEVICE_HOST.
 * Blocks: no. Threads: any. Owns: nothing. Errors: ARGUMENT. */
chorale_status chorale_comm_device(const chorale_comm *comm, int *device);

/* Collective. Waits for this rank's calls, and moves nearly all of the communicator's GPU memory to
 * the host. Until it is resumed, calls that communicate are refused and do not count, and graphs
 * that hold its calls must not run. It may be split, destroyed or aborted. On CPU ranks only its
 * state changes. It is refused in a group, so each rank needs a thread.
 * Blocks: for all ranks. Threads: one. Owns: nothing. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_comm_suspend(chorale_comm *comm);

/* Collective. Takes that memory again, with its addresses and contents, so graphs and sends that
 * await their receives go on as before. If a rank gets no memory, it has CHORALE_ERR_CUDA and the
 * others CHORALE_ERR_PEER. All then stay suspended, unharmed, and may try again.
 * Blocks: for all ranks. Threads: one. Owns: nothing.
 * Errors: ARGUMENT, USAGE, CUDA, PEER, sticky. */
chorale_status chorale_comm_resume(chorale_comm *comm);

/* Whether it is suspended, and the GPU memory that this gives back or has given back.
 * Blocks: no. Threads: any. Owns: nothing. Errors: ARGUMENT. */
chorale_status chorale_comm_is_suspended(const chorale_comm *comm, int *is_suspended);
chorale_status chorale_comm_suspendable_bytes(const chorale_comm *comm, size_t *bytes);

/* The GPU memory that the communicator holds on this rank.
 * Blocks: no. Threads: any. Owns: nothing. Errors: ARGUMENT. */
chorale_status chorale_comm_gpu_bytes(const chorale_comm *comm, size_t *bytes);

/* The static name of the transport that reaches `peer`, or "self". While nvls is in use, that is
 * every peer's.
 * Blocks: no. Threads: any. Owns: nothing. Errors: ARGUMENT. */
chorale_status chorale_comm_transport(const chorale_comm *comm, int peer, const char **name);

/* Writes this rank's last 16 calls for people to read, oldest first and one to a line. What does
 * not fit is cut off; 2048 bytes hold all. A graph's calls count when they are captured.
 * Blocks: no. Threads: any. Owns: nothing. Errors: ARGUMENT. */
chorale_status chorale_comm_recent_calls(const chorale_comm *comm, char *text, size_t capacity);

/* ---- Communication ----
 *
 * On GPU ranks a call is ordered on `stream`, returns at once, and may be captured in a CUDA graph.
 * A communicator's eager calls run in the order made, whatever their streams, and so do those of
 * one capture; graph replays are ordered against each other and against eager calls, unless
 * CHORALE_ORDER_GRAPHS=off. On CPU ranks `stream` is NULL and the call blocks. A GPU call can still
 * wait inside the driver, as when a late peer lets its queue fill up.
 *
 * Each buffer of each rank may be any kind of memory. Pageable memory on a GPU rank, and device
 * memory on a CPU rank, go through a bounce buffer; GPU work on the latter must have finished.
 * Buffers must be aligned to their element, as C aligns it, and may be NULL if nothing is read from
 * or written to them on this rank. `send` and `recv` must not overlap, except in place as each call
 * describes.
 *
 * All ranks make the same collective calls in the same order, with the same count, type, operator
 * and root. Counts and offsets are in elements. Arrays of them have one entry for each rank, lie in
 * host memory, and are copied by the call. */

/* Combines the `count` elements of every rank's `send` into every rank's `recv`, with the same bits
 * everywhere. In place if send == recv.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_allreduce(const void *send, void *recv, size_t count, chorale_type type,
                                 chorale_op op, chorale_comm *comm, chorale_stream stream);

/* Gives the result of chorale_allreduce() to the root alone. In place if send == recv.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_reduce(const void *send, void *recv, size_t count, chorale_type type,
                              chorale_op op, int root, chorale_comm *comm, chorale_stream stream);

/* `send` has one part of `count` elements for each rank, and rank r gets part r of the result of
 * chorale_allreduce(). In place if `recv` is this rank's part of `send`.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_reduce_scatter(const void *send, void *recv, size_t count, chorale_type type,
                                      chorale_op op, chorale_comm *comm, chorale_stream stream);

/* The same with parts of counts[r] elements, which lie one after another.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_reduce_scatterv(const void *send, void *recv, const size_t *counts,
                                       chorale_type type, chorale_op op, chorale_comm *comm,
                                       chorale_stream stream);

/* Puts rank r's `count` elements at element r * count of every rank's `recv`. In place if `send` is
 * this rank's part of `recv`.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_allgather(const void *send, void *recv, size_t count, chorale_type type,
                                 chorale_comm *comm, chorale_stream stream);

/* The same with rank r's counts[r] elements at offsets[r]. Each rank has its own `offsets`, and
 * NULL puts the parts one after another.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_allgatherv(const void *send, void *recv, const size_t *counts,
                                  const size_t *offsets, chorale_type type, chorale_comm *comm,
                                  chorale_stream stream);

/* Copies the root's `send` to every rank's `recv`, its own too. In place if send == recv.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_broadcast(const void *send, void *recv, size_t count, chorale_type type,
                                 int root, chorale_comm *comm, chorale_stream stream);

/* Puts rank r's `count` elements at element r * count of the root's `recv`. In place if `send` is
 * the root's part of `recv`.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_gather(const void *send, void *recv, size_t count, chorale_type type,
                              int root, chorale_comm *comm, chorale_stream stream);

/* The same with rank r's `count` elements at offsets[r], where `count` may differ between ranks.
 * Only the root's arrays are read, and its counts[r] must equal rank r's `count`. NULL offsets put
 * the parts one after another.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_gatherv(const void *send, size_t count, void *recv, const size_t *counts,
                               const size_t *offsets, chorale_type type, int root,
                               chorale_comm *comm, chorale_stream stream);

/* Gives rank r the `count` elements at element r * count of the root's `send`. In place if `recv`
 * is the root's part of `send`.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_scatter(const void *send, void *recv, size_t count, chorale_type type,
                               int root, chorale_comm *comm, chorale_stream stream);

/* The reverse of chorale_gatherv(). Parts of `send` may overlap each other.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_scatterv(const void *send, const size_t *counts, const size_t *offsets,
                                void *recv, size_t count, chorale_type type, int root,
                                chorale_comm *comm, chorale_stream stream);

/* Gives rank r the combination of the inputs of ranks 0 to r, in that order whatever their nodes.
 * An exclusive scan leaves out rank r's own, and does not touch rank 0's `recv`. Neither takes an
 * average or a pre-multiplied sum. In place if send == recv.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_scan(const void *send, void *recv, size_t count, chorale_type type,
                            chorale_op op, chorale_comm *comm, chorale_stream stream);
chorale_status chorale_exscan(const void *send, void *recv, size_t count, chorale_type type,
                              chorale_op op, chorale_comm *comm, chorale_stream stream);

/* Both buffers have one part of `count` elements for each rank. Part q of rank r's `send` goes to
 * part r of rank q's `recv`. In place if send == recv.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_alltoall(const void *send, void *recv, size_t count, chorale_type type,
                                chorale_comm *comm, chorale_stream stream);

/* The same with parts of any size and place. Rank r's send_counts[q] must equal rank q's
 * recv_counts[r]. NULL offsets put the parts one after another. A part is in place if it is the
 * same memory in `send` as in `recv`.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_alltoallv(const void *send, const size_t *send_counts,
                                 const size_t *send_offsets, void *recv, const size_t *recv_counts,
                                 const size_t *recv_offsets, chorale_type type, chorale_comm *comm,
                                 chorale_stream stream);

/* The most GPU ranks that the calls with arrays of counts take, which is any number. */
#define CHORALE_MAX_GPU_RANKS_V CHORALE_MAX_RANKS

/* No rank, or on GPUs no rank's stream, passes it until all have reached it.
 * Blocks: on CPUs. Threads: one. Owns: nothing. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_barrier(chorale_comm *comm, chorale_stream stream);

/* There are no tags: the n-th send to a peer meets that peer's n-th receive from this rank, and the
 * two must have the same size in bytes. At least 64 sends of up to 1 KiB to a peer complete without
 * waiting for their receives. Any other may wait for its receive. So ranks that send to each other,
 * or round a ring, before they receive can deadlock, unless each puts its send and receive in one
 * group. A send to oneself needs its receive in the same group.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_send(const void *buffer, size_t count, chorale_type type, int peer,
                            chorale_comm *comm, chorale_stream stream);
chorale_status chorale_recv(void *buffer, size_t count, chorale_type type, int peer,
                            chorale_comm *comm, chorale_stream stream);

/* A block of a two- or three-dimensional array, in elements. The elements of a row are adjacent,
 * and rows and planes must not overlap. The stride of a single row or plane is ignored. */
typedef struct chorale_block {
    size_t columns, rows, planes;
    size_t row_stride, plane_stride; /* from the start of one to the start of the next */
} chorale_block;

/* The same for the block that starts at `buffer`, row by row. The other end may have any shape, or
 * be a plain send or receive, of the same size. `block` is copied.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_send_strided(const void *buffer, const chorale_block *block,
                                    chorale_type type, int peer, chorale_comm *comm,
                                    chorale_stream stream);
chorale_status chorale_recv_strided(void *buffer, const chorale_block *block, chorale_type type,
                                    int peer, chorale_comm *comm, chorale_stream stream);

/* ---- Windows and signals ----
 *
 * A put needs no call from the peer to finish. It signals the peer, in whose window the data is
 * once a wait has taken that signal. Two ranks have CHORALE_SIGNALS signals each way, which count
 * up and belong to no window. A signal takes effect after this rank's earlier puts and signals to
 * that peer. The peer may be this rank.
 *
 * On GPU ranks these calls are ordered on `stream`, captured and grouped as others are. A group's
 * puts and signals run before its other calls, and its waits after. On CPU ranks they act at once,
 * in a group too. The first that involves a peer, or a peer's window, also waits for that peer's
 * process to open a channel. */

#define CHORALE_SIGNALS 64

/* All ranks create their windows in the same order, each of any size and on any memory that its
 * device reaches. A creation that is refused counts too. Peers may write the memory from now on.
 * A window takes one of CHORALE_MAX_CHANNELS for each other rank of the node, and for any other
 * rank that it is used with.
 * Blocks: for the network. Threads: one. Owns: gives *win, borrows memory.
 * Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_win_create(void *memory, size_t bytes, chorale_comm *comm,
                                  chorale_win **win);

/* Frees the window, also if it returns a failure other than CHORALE_ERR_USAGE. The peers must have
 * finished with this rank's memory, and graphs that hold puts to it must not run again. Destroying
 * or aborting the communicator does the same. NULL is accepted.
 * Blocks: for its calls, and the node's creations. Threads: one. Owns: frees win.
 * Errors: USAGE, sticky. */
chorale_status chorale_win_destroy(chorale_win *win);

/* Where this rank can load and store `rank`'s memory, and its size. Those are NULL and 0 unless the
 * two are on one node, and both ranges can be shared as for zero-copy.
 * Blocks: for that rank's creation. Threads: one. Owns: nothing. Errors: ARGUMENT, sticky. */
chorale_status chorale_win_pointer(chorale_win *win, int rank, void **memory, size_t *bytes);

/* Copies `source` to `offset` in the peer's window, and then adds 1 to the signal. `source` is any
 * memory that the device reaches, and may change once the call has finished.
 * Blocks: on CPUs. Threads: one. Owns: borrows buffers. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_put_signal(const void *source, size_t bytes, int peer, chorale_win *win,
                                  size_t offset, int signal, chorale_stream stream);

/* Only adds 1 to the signal.
 * Blocks: for a backlog. Threads: one. Owns: nothing. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_send_signal(int peer, int signal, chorale_comm *comm, chorale_stream stream);

/* Waits until `peer` has added `count` more to the signal than earlier waits have taken.
 * Blocks: on CPUs. Threads: one. Owns: nothing. Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_wait_signal(int peer, int signal, int count, chorale_comm *comm,
                                   chorale_stream stream);

/* ---- Messages for set-up ----
 *
 * These carry host memory over the sockets that start-up uses, on CPU and GPU ranks alike. They
 * block, are no part of any group or stream, and are not built for speed. A call that is refused
 * for anything but its communicator, peer or tag uses up its place: that is harmless if the
 * matching call is refused too, and a mismatch otherwise. Destroying waits until what was sent has
 * left. */

#define CHORALE_MAX_MESSAGE_BYTES ((size_t)1 << 30)

/* A send never waits for its receive. Messages with one sender and tag keep their order, and must
 * be received with the size that they were sent with. Tags are from 0 up.
 * Blocks: for the network. Threads: any. Owns: nothing. Errors: ARGUMENT, sticky. */
chorale_status chorale_bootstrap_send(const void *data, size_t bytes, int peer, int tag,
                                      chorale_comm *comm);

/* Takes the oldest message from `peer` with this tag.
 * Blocks: for the message. Threads: any. Owns: nothing. Errors: ARGUMENT, sticky. */
chorale_status chorale_bootstrap_recv(void *data, size_t bytes, int peer, int tag,
                                      chorale_comm *comm);

/* Puts rank r's bytes at r * bytes of every rank's `all`, which may overlap `data`. With no bytes
 * it is a barrier for the hosts.
 * Blocks: for all ranks. Threads: one. Owns: nothing. Errors: ARGUMENT, sticky. */
chorale_status chorale_bootstrap_allgather(const void *data, void *all, size_t bytes,
                                           chorale_comm *comm);

/* ---- Operators that a program creates ---- */

typedef enum chorale_scalar {
    CHORALE_SCALAR_HOST = 0,  /* it is read now */
    CHORALE_SCALAR_DEVICE = 1 /* it is read each time a call runs, from memory as for a buffer */
} chorale_scalar;

/* Makes an operator that multiplies this rank's elements by `*scalar` and sums them. Each rank has
 * its own scalar, of `type`, which is neither complex nor a pair. The operator serves any
 * communicator of this process, for calls of that type.
 * Blocks: no. Threads: any. Owns: gives *op, borrows a device scalar. Errors: ARGUMENT, SYSTEM. */
chorale_status chorale_op_create_premul_sum(const void *scalar, chorale_type type,
                                            chorale_scalar where, chorale_op *op);

/* Sets inout[i] to the combination of in[i] and inout[i], for `count` elements, as an MPI operator
 * does. `in` stands for the lower ranks. The arrays are aligned to 64 bytes. It must be associative
 * and must not call this library, and in a request a thread of the library may run it. */
typedef void chorale_op_function(const void *in, void *inout, size_t count, void *context);

#define CHORALE_MAX_ELEMENT_BYTES 4096

/* Makes an operator for CPU ranks, on elements of `element_bytes`. A call may give them as any
 * type, such as CHORALE_UINT8, if each of its counts covers whole elements. Unless the operator
 * `commutes`, the ranks are combined from first to last, whatever their nodes. All ranks of a call
 * give operators that were created alike.
 * Blocks: no. Threads: any. Owns: gives *op, borrows context. Errors: ARGUMENT, SYSTEM. */
chorale_status chorale_op_create(chorale_op_function *function, void *context, size_t element_bytes,
                                 int commutes, chorale_op *op);

/* Calls that have been made with it, in open groups and graphs too, are not affected.
 * Blocks: no. Threads: any. Owns: frees op. Errors: ARGUMENT. */
chorale_status chorale_op_destroy(chorale_op op);

/* ---- Groups and requests ---- */

/* The calling thread's calls from here on are checked and recorded, and start at the outermost
 * chorale_group_end(). Groups nest, and hold any mix of calls, communicators and streams. A
 * communicator's calls wait for all of the streams that they are on, and then hold up all of them.
 *
 * A group's sends and receives progress together, but may wait for its collectives. So they must
 * not depend on each other's buffers or on a collective's, and no rank's collective may depend on
 * them. A call that was refused does not run, and the rest of the group still does. A group takes
 * any number of sends, receives and streams that memory allows.
 * Blocks: no. Threads: own. Owns: nothing. Errors: none. */
chorale_status chorale_group_begin(void);

/* Only the outermost one starts anything. If a rank's sends to itself and its receives from itself
 * do not match, it leaves them out, runs the rest and returns CHORALE_ERR_USAGE.
 * Blocks: on CPUs, and for its creations. Threads: own. Owns: nothing.
 * Errors: USAGE, start-up, sticky. */
chorale_status chorale_group_end(void);

/* Ends a group as chorale_group_end() does, but the outermost one's calls never run. Unfinished
 * creations in it fail, and their handles must still be destroyed or aborted.
 * Blocks: no. Threads: own. Owns: nothing. Errors: USAGE. */
chorale_status chorale_group_discard(void);

/* The time that the cost model predicts for the open group's calls so far, if all ranks make them
 * at once. With calls on several communicators, it is that of the slowest. To ask without running
 * them, end the group with chorale_group_discard().
 * Blocks: no. Threads: own. Owns: nothing. Errors: ARGUMENT, USAGE. */
chorale_status chorale_group_estimate(double *seconds);

/* This many sends and receives always fit in a group. It is not a limit. */
#define CHORALE_MAX_TRANSFERS 1024

/* Ends the outermost group without waiting for its calls. Testing it and waiting for it
 * drive the calls of CPU ranks, and a thread of the library does while the caller is away. Their
 * buffers must be left alone until the request is over. Later calls
 * and requests on those communicators may follow at once: collectives run in the order made, and so
 * do the sends to one peer and the receives from it. Calls of GPU ranks are launched as usual, and
 * the request does not wait for them. If it is refused, the group stays open. Otherwise any failure
 * comes from the request. With no memory for one, it acts as chorale_group_end() and leaves
 * *request NULL.
 * Blocks: for its creations. Threads: own. Owns: gives *request. Errors: ARGUMENT, USAGE. */
chorale_status chorale_group_end_request(chorale_request **request);

/* Returns CHORALE_IN_PROGRESS, or else frees the request, sets *request to NULL and returns what
 * chorale_group_end() would have. A NULL *request counts as complete. These two work also after the
 * communicators were destroyed.
 * Blocks: no. Threads: one. Owns: frees *request. Errors: ARGUMENT, USAGE, start-up, sticky. */
chorale_status chorale_request_test(chorale_request **request);

/* The same, but it blocks until the request is over.
 * Blocks: for its calls. Threads: one. Owns: frees *request.
 * Errors: ARGUMENT, USAGE, start-up, sticky. */
chorale_status chorale_request_wait(chorale_request **request);

/* ---- Devices and memory ---- */

typedef enum chorale_device_kind {
    CHORALE_DEVICE_KIND_HOST = 0,
    CHORALE_DEVICE_KIND_CUDA = 1
} chorale_device_kind;

/* Kinds are numbered from 0 with no gaps. Past the last, this gives NULL.
 * Blocks: no. Threads: any. Owns: nothing. Errors: none. */
const char *chorale_device_kind_name(chorale_device_kind kind);

/* There is one host. Having no driver or no GPU gives 0, and is not a failure.
 * Blocks: no. Threads: any. Owns: nothing. Errors: ARGUMENT, CUDA. */
chorale_status chorale_device_count(chorale_device_kind kind, int *count);

typedef struct chorale_device_info {
    size_t size; /* of this struct; set it before the call */
    size_t memory_bytes;
    int device;             /* as chorale_config and chorale_mem_alloc() take it */
    int processors;         /* CPUs or multiprocessors */
    unsigned char uuid[16]; /* zeros for the host */
    char name[96];
} chorale_device_info;

/* Describes the `index`-th device of a kind, and makes no CUDA context.
 * Blocks: no. Threads: any. Owns: nothing. Errors: ARGUMENT, CUDA. */
chorale_status chorale_device_describe(chorale_device_kind kind, int index,
                                       chorale_device_info *info);

typedef enum chorale_mem_kind {
    CHORALE_MEM_HOST = 0,   /* pageable */
    CHORALE_MEM_PINNED = 1, /* host memory that every GPU can reach */
    CHORALE_MEM_DEVICE = 2,
    CHORALE_MEM_MANAGED = 3
} chorale_mem_kind;

/* Kinds are numbered from 0 with no gaps. Past the last, this gives NULL.
 * Blocks: no. Threads: any. Owns: nothing. Errors: none. */
const char *chorale_mem_kind_name(chorale_mem_kind kind);

/* The memory is zeroed, and aligned to at least 256 bytes. `device` is a CUDA ordinal, or
 * CHORALE_DEVICE_AUTO for the calling thread's current GPU, else the first; host memory ignores it.
 * If `bytes` is 0, that is NULL.
 *
 * Device memory on GPU ranks, and host memory on CPU ranks, is ready for zero-copy: a communicator
 * registers it by itself when a large call first uses it, and freeing it ends that.
 * Blocks: in CUDA. Threads: any. Owns: gives *memory.
 * Errors: ARGUMENT, UNAVAILABLE, SYSTEM, CUDA. */
chorale_status chorale_mem_alloc(chorale_mem_kind kind, int device, size_t bytes, void **memory);

/* Takes what chorale_mem_alloc() gave, or NULL. Work that uses the memory must have finished.
 * Blocks: in CUDA. Threads: any. Owns: frees memory. Errors: ARGUMENT. */
chorale_status chorale_mem_free(void *memory);

/* Says what lies at any address, whoever allocated it. The device of host and pinned memory is
 * CHORALE_DEVICE_HOST. Either output may be NULL.
 * Blocks: no. Threads: any. Owns: nothing. Errors: CUDA. */
chorale_status chorale_mem_query(const void *address, chorale_mem_kind *kind, int *device);

/* Copies between any two kinds of memory, which must not overlap. If both are pageable and `stream`
 * is NULL it is a memcpy, and needs no GPU. Otherwise it is ordered on `stream`, and blocks only
 * where cudaMemcpyAsync does.
 * Blocks: in CUDA. Threads: any. Owns: borrows buffers. Errors: ARGUMENT, CUDA. */
chorale_status chorale_copy(void *dst, const void *src, size_t bytes, chorale_stream stream);

/* The same between two blocks with the same columns, rows and planes, in bytes. A NULL block is the
 * other one, packed. They may lie in one array, but must have no byte in common.
 * Blocks: in CUDA. Threads: any. Owns: borrows buffers. Errors: ARGUMENT, CUDA. */
chorale_status chorale_copy_strided(void *dst, const chorale_block *dst_block, const void *src,
                                    const chorale_block *src_block, chorale_stream stream);

/* Lets the ranks of this node reach the memory, so that large calls on it skip staging. It is local
 * to this rank, and never waits for another: peers map the memory in the background. Calls are
 * right whichever ranks have registered, and also on memory that cannot be shared. Ranges may
 * overlap. If `bytes` is 0, that is NULL.
 * Blocks: in CUDA. Threads: any. Owns: gives *registration, borrows memory.
 * Errors: ARGUMENT, SYSTEM. */
chorale_status chorale_mem_register(void *memory, size_t bytes, chorale_comm *comm,
                                    chorale_registration **registration);

/* Call it before freeing the memory. On a CPU rank, its calls on the memory must have finished. On
 * a GPU rank they need only have been made: peers keep the memory until the communicator is next
 * idle. Graphs that were captured with it stay right. NULL is accepted.
 * Blocks: in CUDA. Threads: any. Owns: frees registration. Errors: none. */
chorale_status chorale_mem_deregister(chorale_registration *registration);

/* Optional. Blocks until every other rank of this node has mapped the memory, which needs no call
 * from them. CHORALE_ERR_UNAVAILABLE says why calls on it will be staged instead, within the node
 * or by a NIC that could have written it, and harms nothing. It also comes if some have not
 * answered within the timeout. NULL is accepted.
 * Blocks: for the node's ranks. Threads: any. Owns: nothing. Errors: UNAVAILABLE, sticky. */
chorale_status chorale_registration_wait(chorale_registration *registration);

/* How many of this rank's finished collectives and sends have skipped staging.
 * Blocks: in CUDA. Threads: any. Owns: nothing. Errors: ARGUMENT, CUDA. */
chorale_status chorale_comm_zero_copy_count(chorale_comm *comm, size_t *count);

#ifdef __cplusplus
}
#endif

#endif
