/* A communicator's state in GPU memory, and the launching of its kernels. The GPU must be
 * current. */
#ifndef COLLECTIVES_GPU_LAUNCHER_H
#define COLLECTIVES_GPU_LAUNCHER_H

#include <sys/queue.h>

#include "collectives/exec/executor.h"
#include "collectives/exec/stages.h"
#include "collectives/gpu/norm_args.h"
#include "collectives/gpu/transfer_args.h"
#include "lib/device/driver.h"

enum stored_kernel { STORE_WORDS, RUN_TRANSFERS, ADD_REFUSALS, STORED_KERNELS };

/* One call may need memory of each. The last is in host memory. */
enum scratch_use { SCRATCH_LIST, SCRATCH_BOUNCE, SCRATCH_STAGES, SCRATCH_PINNED, SCRATCH_USES };

/* Starts zeroed. */
struct launcher {
    struct exec_context *ctx;
    CUstream stream; /* for the next launches */
    CUgraph graph;   /* into which those go, or NULL */
    struct norm_so_far {
        struct extent unadded;
        struct output_progress progress;
    } norm; /* what the allreduce among those has done for an RMSNorm that is to follow */

    bool graphs_start_early; /* the driver can capture a programmatic dependent launch */
    bool has_sync_domains;   /* as does every GPU that has such launches */
    CUfunction stored[STORED_KERNELS], stages[LOCAL_STAGES], norms[NORM_KERNELS], puts,
        signal_waits;
    int ptx_version; /* of the kernels' build */
    struct kernel_state state;
    struct chorale_device_sink sink;
    struct chorale_link *links; /* the link table, in GPU memory */
    uint64_t *verdicts;         /* for each worker; see kernel/fused.cu */
    uint32_t *part_ranks;       /* the rank table's, in GPU memory */
    uint16_t *refusals; /* refused transfers, counted on the GPU because the host sees no replays */
    struct finished_slices *finished_slices; /* for each worker */

    size_t state_bytes; /* of one allocation, from state.workers to the refusals */
    SLIST_HEAD(, scratch) scratch[SCRATCH_USES]; /* the largest first */
};

/* The launcher may be closed even if this fails. */
chorale_status launcher_open(struct exec_context *ctx, struct kernel_status *kernel_status,
                             struct launcher *launcher);
void launcher_close(struct launcher *launcher);

bool launcher_can_start_early(const struct launcher *launcher);

/* `starts_early` asks for a programmatic dependent launch: the kernel may start before its
 * predecessor ends, and must call ptx::await_previous_kernel(). */
chorale_status launcher_launch(const struct launcher *launcher, CUfunction kernel,
                               bool starts_early, uint32_t blocks, uint32_t threads,
                               void **arguments);

/* For a kernel that uses network links. */
struct launch_mark launcher_mark(const struct launcher *launcher);

/* Copies the link table's new links to the GPU. Running kernels read only entries that do
 * not change. */
chorale_status launcher_upload_links(struct launcher *launcher);

struct transfer_shape {
    uint32_t blocks;
    bool are_packets;       /* all of them */
    enum small_scope scope; /* if so */
    bool uses_network;
};

/* Connects the links that the batch's transfers need, and gives the kernel's arguments. */
chorale_status launcher_prepare_transfers(struct launcher *launcher, const struct batch *batch,
                                          struct transfer_args *args, struct transfer_shape *shape);

/* Gives scratch memory for one call, which the next may overwrite. A graph may keep the
 * address, so the memory lasts until the launcher is closed. */
chorale_status launcher_reserve_scratch(struct launcher *launcher, enum scratch_use use,
                                        size_t bytes, void **memory);

#endif
