/* The host's side of watch.h. It runs on the control thread, so it works while the application
 * sits in a CUDA call. */
#ifndef COLLECTIVES_GPU_WATCHDOG_H
#define COLLECTIVES_GPU_WATCHDOG_H

#include "bootstrap/job/job.h"
#include "collectives/exec/executor.h"
#include "collectives/gpu/status.h"

/* The processes of the ranks that may write this one's buffers. */
struct peer_processes {
    uint32_t count;
    uint64_t tokens[MAX_FAN];
    uint64_t ended_ns[MAX_FAN]; /* when each was first found gone, or 0 */
};

struct watchdog {
    struct job *job;
    struct kernel_status *status;
    bool may_use_mps;
    struct chorale_signature seen; /* at the last tick */
    uint64_t warned_ns, held_since_ns;
    struct clock_discount discount;
    struct peer_processes peers;
    atomic_bool had_stall; /* at the last tick */

    /* Ends the waits that are not in kernels, once `released` is set. May be NULL. */
    void (*release_streams)(const struct watchdog *);
};

/* It also lets the peers see this process. Call it before the last round of start-up. */
chorale_status peer_processes_open(const struct exec_context *ctx, struct peer_processes *peers);

/* `context` is the watchdog. */
void watchdog_tick(void *context);

/* For a watchdog that has only its `watch` and `peers`, while released kernels may still wait. */
void watchdog_tick_after_close(struct watchdog *watchdog);

/* Any thread may call these. */
bool watchdog_has_stall(const struct watchdog *watchdog);
void watchdog_check_mismatch(const struct watchdog *watchdog);
void watchdog_release(const struct watchdog *watchdog);

#endif
