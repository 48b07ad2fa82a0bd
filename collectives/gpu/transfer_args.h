/* A group's transfers, stored in GPU memory. That serves a group too large for a launch's
 * arguments, and lets the work go on over several launches. The list gets there through the
 * arguments of short kernels, so that a graph still owns all that its calls need. */
#ifndef COLLECTIVES_GPU_TRANSFER_ARGS_H
#define COLLECTIVES_GPU_TRANSFER_ARGS_H

#include "collectives/exec/transfers.h"
#include "collectives/gpu/status.h"

#define TRANSFER_THREADS 512
#define STORE_THREADS 128
#define STORE_CAPACITY 120 /* transfers, so that a launch has under 4 KiB of arguments */

/* The list is a second argument, whose capacity is in the kernel's name. */
struct transfer_args {
    struct kernel_state state;
    const struct chorale_link *links;
    struct transfer_layout layout;
    struct chorale_fifo fifo;
    const uint16_t *refusals;
    uint32_t count, send_count;
};

struct store_args {
    struct transfer *to;
    uint64_t *zeroed; /* the words of the states */
    uint64_t zeroed_count;
    uint32_t count;
    struct transfer items[STORE_CAPACITY];
};

struct refusal_args {
    uint16_t *count;
    uint32_t added;
};

/* What a block keeps from launch to launch, for its receives and for its sends. Starts zeroed. */
struct stored_worker {
    uint64_t blocked_since_ns[2];
    uint32_t timed[2];
    uint64_t has_finished;
};

/* Whom the blocks were waiting for when they yielded. */
struct yield_status {
    uint64_t stall; /* as in struct kernel_status */
    struct chorale_signature call;
};

struct stored_args {
    struct transfer_args group;
    const struct transfer *list;
    struct queue_state *states; /* `queue_count` for each block */
    struct stored_worker *workers;
    unsigned long long *finished_workers;
    uint32_t queue_count, rank;

    /* For copy_engine, whose streams wait in place of the blocks; see
     * collectives/gpu/copy_engine/transfers.c. */
    uint32_t *const *doorbells; /* by rank, or NULL */
    struct yield_status *yield; /* NULL if the blocks must finish */
};

#endif
