/* The base of both GPU executors: stream ordering, a launcher and a watchdog. */
#ifndef COLLECTIVES_GPU_EXECUTOR_H
#define COLLECTIVES_GPU_EXECUTOR_H

#include "collectives/exec/fusion.h"
#include "collectives/gpu/launcher.h"
#include "collectives/gpu/stream_order.h"
#include "collectives/gpu/watchdog.h"

/* Starts zeroed. */
struct gpu_executor {
    struct exec_context *ctx;
    struct watchdog watchdog;
    struct stream_order order;
    struct launcher launcher;
    struct activity *activity;
};

/* The GPU must be current. The executor may be closed even if this fails. */
chorale_status gpu_executor_open(struct exec_context *ctx, struct gpu_executor *executor);

/* Has the control thread call `tick`, which must include watchdog_tick(). Call it last in
 * set-up. */
void gpu_executor_start(struct gpu_executor *executor, void (*tick)(void *), void *context);

/* Ends every wait on the GPU, and frees the executor's resources. */
void gpu_executor_close(struct gpu_executor *executor);

/* How an executor puts work on the launcher's stream. The GPU is current during these calls. */
struct enqueue_ops {
    chorale_status (*call)(struct gpu_executor *, const struct call *);
    chorale_status (*transfers)(struct gpu_executor *, const struct batch *);
    /* May be NULL. The fusion is of the first calls. */
    chorale_status (*fused)(struct gpu_executor *, const struct call *, const struct fusion *);
    /* May be NULL. Any extents are in GPU memory. `earlier` is NULL, or an exchange that goes
     * first, of other buffers that need no transform. The two count as one call. */
    chorale_status (*transformed)(struct gpu_executor *, const struct call *earlier,
                                  const struct call *);
    bool suits_conditional_nodes; /* whose graphs may hold only kernels and copies */
};

/* Enqueues a batch behind the communicator's earlier work. `state` starts with a gpu_executor. */
chorale_status gpu_executor_submit(void *state, const struct batch *given,
                                   const struct enqueue_ops *ops);

/* For executor_ops. */
enum progress gpu_executor_poll(void *state, uint64_t idle_ns);
void gpu_executor_release(void *state);

#endif
