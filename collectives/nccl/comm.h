/* A communicator's handle, with what NCCL's states add to Chorale's. */
#ifndef COLLECTIVES_NCCL_COMM_H
#define COLLECTIVES_NCCL_COMM_H

#include <stdatomic.h>
#include <stdbool.h>

#include "collectives/nccl/results.h"

/* An abort may free it while another thread is in a call. So a call does not touch it again once it
 * has entered the library. */
struct ncclComm {
    chorale_comm *native;
    bool is_nonblocking;
    atomic_bool is_revoked, is_finalizing;

    /* The rest is comm.c's. Splits and shrinks in the background are polled on their parent. */
    struct ncclComm *next, *awaiting_parent;
    atomic_uint awaited_children;
};

/* Gives `native` a handle, or aborts it. `awaiting_parent` may be NULL. */
ncclResult_t comm_adopt(chorale_comm *native, bool is_nonblocking, ncclComm_t awaiting_parent,
                        ncclComm_t *handle);

static inline chorale_comm *comm_native(ncclComm_t comm)
{
    return comm ? comm->native : NULL;
}

#endif
