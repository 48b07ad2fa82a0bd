/* The arguments of the kernels that run a group's sends and receives.
 *
 * A short list of transfers is a kernel argument. A stored list lies in GPU memory instead, which
 * suits a larger group and lets the work go on over several launches. It gets there through the
 * arguments of short kernels, so that a graph still owns all that its calls need. */
#ifndef COLLECTIVES_GPU_TRANSFER_ARGS_H
#define COLLECTIVES_GPU_TRANSFER_ARGS_H

#include "collectives/exec/transfers.h"
#include "collectives/gpu/status.h"
#include "transports/core/launch_mark.h"

/* Each crew has an odd number of warps; see chorale_tile_copy(). */
#define TRANSFER_THREADS 576
#define LONE_CREW_THREADS 544
#define STORE_THREADS 128
#define STORE_CAPACITY 480 /* words, so that a launch has under 4 KiB of arguments */

/* The builds of the kernel for a few transfers that go as packets: for eager ones, for larger ones
 * of whole, aligned units, and for any. */
enum small_scope { SMALL_EAGER, SMALL_ALIGNED, SMALL_ANY, SMALL_SCOPES };

/* What every transfer kernel takes, apart from the list. */
struct transfer_args {
    struct kernel_state state;
    const struct chorale_link *links;
    struct transfer_layout layout;
    struct chorale_device_sink sink;
    const uint16_t *refusals;
    uint32_t count, send_count;
    struct launch_mark mark;
};

/* Copies part of a list to GPU memory. */
struct store_args {
    uint64_t *to;
    uint64_t *zeroed; /* the progress state, which the first launch clears */
    uint64_t zeroed_count;
    uint32_t count;
    uint64_t words[STORE_CAPACITY];
};

/* Adds to one count of refused transfers. */
struct refusal_args {
    uint16_t *count;
    uint32_t added;
};

/* A block's progress from launch to launch. Index 0 is for receives, and 1 for sends. Starts
 * zeroed. */
struct stored_worker {
    uint64_t blocked_since_ns[2];
    uint32_t timed[2];
    uint64_t has_finished;
};

/* The peer and the transfer that the blocks were waiting for when they returned unfinished. */
struct yield_status {
    uint64_t stall; /* as in struct kernel_status */
    struct chorale_signature call;
};

/* Runs a stored list. */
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
