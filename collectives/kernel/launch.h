/* Turns calls into kernel launches: one for a collective, and one for all of a batch's transfers.
 */
#ifndef COLLECTIVES_KERNEL_LAUNCH_H
#define COLLECTIVES_KERNEL_LAUNCH_H

#include "collectives/exec/executor.h"
#include "collectives/kernel/args.h"
#include "collectives/kernel/modules.h"

struct launcher {
    struct workshop *shop;
    struct kernels kernels;
    struct kernel_home home;
    struct chorale_fifo fifo;
    struct chorale_link *links; /* the wiring's table, in GPU memory */
    uint64_t links_uploaded;
};

/* The GPU must be current. */
chorale_status launch_call(struct launcher *launcher, const struct call *call);
chorale_status launch_transfers(struct launcher *launcher, const struct batch *batch,
                                CUstream stream);

/* Brings the table in GPU memory up to date. Running kernels read only entries that stay as they
 * are. */
chorale_status launcher_upload_links(struct launcher *launcher);

#endif
