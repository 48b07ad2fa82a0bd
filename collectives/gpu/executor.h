/* What every executor on a GPU has: the order of its work, a launcher and a watchdog. */
#ifndef COLLECTIVES_GPU_EXECUTOR_H
#define COLLECTIVES_GPU_EXECUTOR_H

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

/* The GPU must be current. Whatever it returns, the station may be closed. */
chorale_status gpu_executor_open(struct exec_context *ctx, struct gpu_executor *executor);

/* Once the executor is built. `tick` must include watchdog_tick(). */
void gpu_executor_start(struct gpu_executor *executor, void (*tick)(void *), void *context);

/* Also ends every wait. */
void gpu_executor_close(struct gpu_executor *executor);

/* These put work on the launcher's stream, with the GPU current. */
struct enqueue_ops {
    chorale_status (*call)(struct gpu_executor *, const struct call *);
    chorale_status (*transfers)(struct gpu_executor *, const struct batch *);
    bool suits_conditional_nodes; /* whose graphs hold only kernels and copies */
};

chorale_status gpu_executor_submit(void *state, const struct batch *given,
                                   const struct enqueue_ops *ops);

/* For executor_ops. */
enum progress gpu_executor_poll(void *state, uint64_t idle_ns);
void gpu_executor_release(void *state);

#endif
