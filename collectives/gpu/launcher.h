/* What the launches of one communicator need on the GPU, which must be current. */
#ifndef COLLECTIVES_GPU_LAUNCHER_H
#define COLLECTIVES_GPU_LAUNCHER_H

#include <sys/queue.h>

#include "collectives/exec/executor.h"
#include "collectives/gpu/transfer_args.h"
#include "lib/device/driver.h"

enum stored_kernel { STORE_TRANSFERS, RUN_TRANSFERS, ADD_REFUSALS, STORED_KERNELS };

/* Starts zeroed. */
struct launcher {
    struct exec_context *ctx;
    CUstream stream; /* for the next launches */
    CUfunction stored[STORED_KERNELS];
    struct kernel_state state;
    struct chorale_fifo fifo;
    struct chorale_link *links; /* the wiring's table, in GPU memory */
    uint64_t links_uploaded;
    uint32_t *part_ranks; /* the roster's, in GPU memory */
    uint16_t *refusals;   /* of transfers, in GPU memory, since the host sees no replays */

    size_t state_bytes;            /* of one allocation, from home.workers to the refusals */
    SLIST_HEAD(, scratch) scratch; /* the largest first */
};

/* Whatever it returns, the launcher may be closed. */
chorale_status launcher_open(struct exec_context *ctx, struct kernel_status *kernel_status,
                             struct launcher *launcher);
void launcher_close(struct launcher *launcher);

/* If it `starts_early`, the kernel waits for the one before it by itself. */
chorale_status launcher_launch(const struct launcher *launcher, CUfunction kernel,
                               bool starts_early, uint32_t blocks, uint32_t threads,
                               void **arguments);

/* Brings the table in GPU memory up to date. Running kernels read only entries that stay as they
 * are. */
chorale_status launcher_upload_links(struct launcher *launcher);

/* Makes the links of the batch's transfers, and says how many blocks they take. */
chorale_status launcher_prepare_transfers(struct launcher *launcher, const struct batch *batch,
                                          struct transfer_args *args, uint32_t *blocks);

/* GPU memory for one call, which the next may overwrite. A graph may keep its address, so it lasts
 * until the launcher is closed. */
chorale_status launcher_reserve_scratch(struct launcher *launcher, size_t bytes, void **memory);

#endif
