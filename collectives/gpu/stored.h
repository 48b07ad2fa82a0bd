/* Launches the kernels of stored.cu, which put lists into GPU memory and run sends and receives
 * from there; see transfer_args.h. The GPU must be current. */
#ifndef COLLECTIVES_GPU_STORED_H
#define COLLECTIVES_GPU_STORED_H

#include "collectives/gpu/launcher.h"
#include "collectives/gpu/transfer_args.h"

struct stored_transfers {
    struct stored_args args;
    uint32_t blocks;
};

/* Queues the launches that copy whole words to the launcher's scratch memory. */
chorale_status stored_copy(struct launcher *launcher, const void *list, size_t bytes, void **copy);

/* Queues the launches that copy the batch's list of transfers to GPU memory. */
chorale_status stored_begin(struct launcher *launcher, const struct batch *batch,
                            struct stored_transfers *stored);

/* Queues one launch of the kernel that runs the stored list. */
chorale_status stored_launch(const struct launcher *launcher, struct stored_transfers *stored);

/* Adds a batch's refusals to the counts on the GPU, behind its transfers. */
chorale_status stored_add_refusals(const struct launcher *launcher, const uint16_t *refusals);

#endif
