/* What every executor on a GPU has: the order of its work, a launcher and a watchdog. */
#ifndef COLLECTIVES_GPU_EXECUTOR_H
#define COLLECTIVES_GPU_EXECUTOR_H

#include "collectives/gpu/kernel/launcher.h"
#include "collectives/gpu/stream_order.h"
#include "collectives/gpu/watchdog.h"

/* Starts zeroed. */
struct station {
    struct exec_context *ctx;
    struct watchdog watchdog;
    struct order order;
    struct launcher launcher;
    struct activity *activity;
};

/* So that an executor's state can stand for its station. */
#define STATION_COMES_FIRST(type) _Static_assert(offsetof(type, station) == 0, "it comes first")

/* The GPU must be current. Whatever it returns, the station may be closed. */
chorale_status station_open(struct exec_context *ctx, struct station *station);

/* Once the executor is built. `tick` must include watchdog_tick(). */
void station_start(struct station *station, void (*tick)(void *), void *context);

/* Also ends every wait. */
void station_close(struct station *station);

/* These put work on the launcher's stream, with the GPU current. */
struct enqueue_ops {
    chorale_status (*call)(struct launcher *, const struct call *);
    chorale_status (*transfers)(struct launcher *, const struct batch *);
    bool suits_conditional_nodes; /* whose graphs hold only kernels and copies */
};

chorale_status station_submit(void *state, const struct batch *given,
                              const struct enqueue_ops *ops);

/* For executor_ops. */
enum progress station_poll(void *state, uint64_t idle_ns);
void station_release(void *state);

#endif
