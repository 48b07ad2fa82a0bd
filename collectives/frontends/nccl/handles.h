/* The handles of communicators. An abort may come at any time from another thread, so a call either
 * leaves the handle alone once it has entered the library, or borrows it. */
#ifndef COLLECTIVES_FRONTENDS_NCCL_HANDLES_H
#define COLLECTIVES_FRONTENDS_NCCL_HANDLES_H

#include <stdatomic.h>
#include <stdbool.h>

#include "collectives/frontends/nccl/results.h"

struct ncclComm {
    chorale_comm *native;
    bool is_nonblocking;
    atomic_bool is_revoked, is_finalizing;

    /* The rest is handles.c's. Splits and shrinks in the background are polled on their parent. */
    struct ncclComm *next, *awaiting_parent;
    atomic_uint borrowers;
};

/* Gives `native` a handle, or aborts it. `awaiting_parent` may be NULL. */
ncclResult_t handle_make(chorale_comm *native, bool is_nonblocking, ncclComm_t awaiting_parent,
                         ncclComm_t *handle);

/* Fails if the handle has been claimed. Only waits that a revocation ends may come before the
 * return. */
ncclResult_t handle_borrow(const char *function, ncclComm_t comm);
void handle_return(ncclComm_t comm);

bool handle_is_live(ncclComm_t comm);

/* True for the one caller that is to end the communicator. That frees the handle, which waits for
 * its borrowers. */
bool handle_claim(ncclComm_t comm);
void handle_free(ncclComm_t comm);

/* How the creations fare that are polled on it. A failure lasts as long as that child does. */
chorale_status handle_poll_children(ncclComm_t parent);

static inline chorale_comm *comm_native(ncclComm_t comm)
{
    return comm ? comm->native : NULL;
}

#endif
