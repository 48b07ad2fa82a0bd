/* Turns calls into kernel launches: one for all of a batch's transfers, and one for a collective.
 * Where parts are listed, the small ones go as packets and any others take a second launch.
 * A large call may have a gate before it; see gate.cu. */
#ifndef COLLECTIVES_KERNEL_LAUNCH_H
#define COLLECTIVES_KERNEL_LAUNCH_H

#include "collectives/exec/executor.h"
#include "collectives/kernel/args.h"
#include "collectives/kernel/modules.h"

struct launcher {
    struct workshop *shop;
    CUstream stream; /* for the next launches */
    struct kernels kernels;
    struct kernel_home home;
    struct chorale_fifo fifo;
    struct chorale_link *links; /* the wiring's table, in GPU memory */
    uint64_t links_uploaded;
    uint32_t *seats;                     /* the roster's, in GPU memory */
    struct extent extents[MOST_EXTENTS]; /* a launch copies as many as its kernel takes */
};

struct operands operands_of(const struct workshop *shop, const struct call *call);

/* The GPU must be current. */
chorale_status launch_call(struct launcher *launcher, const struct call *call);
chorale_status launch_transfers(struct launcher *launcher, const struct batch *batch);

/* Brings the table in GPU memory up to date. Running kernels read only entries that stay as they
 * are. */
chorale_status launcher_upload_links(struct launcher *launcher);

#endif
