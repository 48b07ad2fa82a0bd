/* For libraries that put another interface in front of Chorale, such as its MPI one.
 * chorale.h explains the tags. */
#ifndef CHORALE_FRONT_H
#define CHORALE_FRONT_H

#include <stdint.h>

#include "chorale.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Copies `message` into the calling thread's chorale_last_error(), and returns `status`.
 * Blocks: no. Threads: own. Owns: nothing. Errors: none. */
chorale_status chorale_error_set(chorale_status status, const char *message);

typedef enum chorale_log_level { CHORALE_LOG_WARNING = 0, CHORALE_LOG_INFO = 1 } chorale_log_level;

/* Adds a line to the library's log. `message` must not be NULL.
 * Blocks: no. Threads: any. Owns: nothing. Errors: none. */
void chorale_log(chorale_log_level level, const char *message);

typedef struct chorale_default {
    const char *setting; /* as in "CHORALE_TIMEOUT"; NULL ends a list */
    const char *value;
    const char
        *source; /* the name to report for a bad value, as in "NAME" or "NAME=as typed"; or NULL */
} chorale_default;

/* Gives values to settings that are unset, for the ids and communicators that the calling thread
 * goes on to make. The list must last until it is replaced, with NULL at the latest. A list also
 * has the log follow the settings at once, and a failure describes one that is malformed. The list
 * is in force even then. An entry with a NULL value is a mistake that the caller has found: it
 * fails those calls as a malformed setting does, with `source` as the message.
 * Blocks: no. Threads: own. Owns: borrows list. Errors: ARGUMENT. */
chorale_status chorale_defaults_set(const chorale_default *list);

/* The value that a setting such as "CHORALE_TIMEOUT" has for the calling thread, unless it is text.
 * A time is in seconds, a choice is its index, and `none` and `auto` are infinite.
 * Blocks: no. Threads: any. Owns: nothing. Errors: ARGUMENT. */
chorale_status chorale_setting_value(const char *setting, double *value);

/* Makes an id with which ranks meet as in chorale_comm_init_address() with a NULL secret. It holds
 * only the address, so each rank may make its own, and it can be used again. `source`, unless NULL,
 * is the name to report for a bad address.
 * Blocks: to look up the host. Threads: any. Owns: nothing. Errors: ARGUMENT, SYSTEM. */
chorale_status chorale_id_from_address(const char *address, const char *source, chorale_id *id);

/* A number that is the same on all ranks of the communicator, and otherwise random.
 * Blocks: no. Threads: any. Owns: nothing. Errors: ARGUMENT. */
chorale_status chorale_comm_serial(const chorale_comm *comm, uint64_t *serial);

/* Has the program's threads keep calling `callback` while they wait for the communicator's calls,
 * requests and splits, so that a front can drive another library. Such a wait does not sleep while
 * its core is free. The library's own threads never call it. Set it before the first call.
 * Blocks: no. Threads: one. Owns: borrows context. Errors: ARGUMENT. */
chorale_status chorale_comm_set_idle_callback(chorale_comm *comm, void (*callback)(void *context),
                                              void *context);

/* Waits for the work on `stream`, such as chorale_copy()'s. `device` is the GPU whose default
 * streams are meant if the thread has no current one.
 * Blocks: for that work. Threads: any. Owns: nothing. Errors: CUDA. */
chorale_status chorale_stream_sync(chorale_stream stream, int device);

struct CUevent_st;

/* Records a CUDA event on `stream`, or in its capture. `device` is as above.
 * Blocks: no. Threads: any. Owns: nothing. Errors: UNAVAILABLE, CUDA. */
chorale_status chorale_stream_record(struct CUevent_st *event, chorale_stream stream, int device);

/* As chorale_group_discard(), but the calls count as refused, and so use up their places in the
 * order. It is for a front that drops a whole group because of one bad call.
 * Blocks: for earlier requests. Threads: own. Owns: nothing. Errors: USAGE. */
chorale_status chorale_group_refuse(void);

/* As chorale_comm_sync(), and then waits until what was sent will arrive whatever this rank does.
 * Blocks: for its calls and their delivery. Threads: one. Owns: nothing.
 * Errors: ARGUMENT, USAGE, sticky. */
chorale_status chorale_comm_flush(chorale_comm *comm);

/* As chorale_comm_revoke(), but unless a thread is blocked in a call on it, or it has requests, the
 * rank says goodbye as chorale_comm_destroy() does. Then only ranks that wait for it fail. It takes
 * up to a second to deliver what was sent. Abort the communicator next, or end the process. No
 * other thread may start a call meanwhile. NULL is accepted.
 * Blocks: for up to a second. Threads: any. Owns: nothing. Errors: none. */
chorale_status chorale_comm_leave(chorale_comm *comm);

/* For a split, a growth or a shrink that the front itself refuses; the first serves both of those.
 * They take the call's place in the order, so that the other ranks' calls fail with `reason` and do
 * not wait. Both return CHORALE_ERR_ARGUMENT, and accept a NULL parent.
 * Blocks: as a refused split or shrink does. Threads: one. Owns: nothing. Errors: ARGUMENT. */
chorale_status chorale_comm_decline_split(chorale_comm *parent, const char *reason);
chorale_status chorale_comm_decline_shrink(chorale_comm *parent, const char *reason);

/* Whether `config`, which may be NULL, or else CHORALE_TRANSPORT names this transport. A bad config
 * or setting gives 0.
 * Blocks: no. Threads: any. Owns: nothing. Errors: none. */
int chorale_config_names_transport(const chorale_config *config, const char *name);

/* Tagged messages of host memory, on which the `mpi` transport runs. Peers are numbered as in the
 * communicator that is made with the carrier, and messages with one sender and tag keep their
 * order. Any thread may call the functions, for as long as that communicator or a split of it
 * lives. None may wait, and a failure is described with chorale_error_set(). */
typedef struct chorale_carrier {
    size_t size; /* of this struct, so that it can grow */
    const char
        *obstacle; /* if not NULL, why the carrier cannot be used; the transfers are then ignored */
    void *context;
    int largest_tag;

    /* These start a transfer and give it a ticket. A send that `confirms` is not over until it has
     * met its receive. A receive may be from CHORALE_ANY_PEER. */
    chorale_status (*send)(void *context, const void *buffer, size_t bytes, int peer, int tag,
                           int confirms, uint64_t *ticket);
    chorale_status (*receive)(void *context, void *buffer, size_t bytes, int peer, int tag,
                              uint64_t *ticket);

    /* Returns CHORALE_IN_PROGRESS, or else ends the ticket. */
    chorale_status (*test)(void *context, uint64_t *ticket);

    /* Ends the ticket. Returns CHORALE_IN_PROGRESS if its buffer may still be used. */
    chorale_status (*cancel)(void *context, uint64_t *ticket, int is_receive);

    /* May be NULL. A blocking allgather of `bytes` from each rank, on which a large job's start-up
     * exchanges its lists. An obstacle does not rule it out. It is called only within
     * chorale_comm_init_carried(), by that thread, once all ranks are known to call it too. */
    chorale_status (*allgather)(void *allgather_context, const void *mine, size_t bytes, void *all);
    void *allgather_context;
} chorale_carrier;

#define CHORALE_ANY_PEER (-1)

/* As chorale_comm_init_id(). `carrier` is copied, and may be NULL.
 * Blocks: for all ranks. Threads: any. Owns: gives *comm, borrows the carrier's context.
 * Errors: start-up. */
chorale_status chorale_comm_init_carried(const chorale_id *id, int rank, int size,
                                         const chorale_config *config,
                                         const chorale_carrier *carrier, chorale_comm **comm);

#ifdef __cplusplus
}
#endif

#endif
