/* Watches a communicator's GPU work for stalls and mismatches, through status.h. It runs on the
 * control thread, so it works while the application is blocked in a CUDA call. */
#ifndef COLLECTIVES_GPU_WATCHDOG_H
#define COLLECTIVES_GPU_WATCHDOG_H

#include "bootstrap/job/job.h"
#include "collectives/exec/executor.h"
#include "collectives/gpu/status.h"

/* The processes of the ranks that may write this rank's buffers. */
struct peer_processes {
    uint32_t count;
    uint64_t tokens[MAX_GPU_RANKS];
    uint64_t ended_ns[MAX_GPU_RANKS]; /* when each was first found gone, or 0 */
};

struct watchdog {
    struct job *job;
    struct net *net; /* may be NULL */
    struct kernel_status *status;
    bool may_use_mps;
    struct chorale_signature seen; /* at the last tick */
    uint64_t warned_ns, held_since_ns;
    struct clock_discount discount;
    struct peer_processes peers;
    atomic_bool had_stall; /* at the last tick */

    /* Ends stream waits, which cannot poll `released` as kernels do. May be NULL. */
    void (*release_streams)(const struct watchdog *);
};

/* Records the peers' processes, and lets the peers detect this one's end. Call it before the last
 * round of start-up. */
chorale_status peer_processes_open(const struct exec_context *ctx, struct peer_processes *peers);

/* The periodic check. `context` is the watchdog. */
void watchdog_tick(void *context);

/* The periodic check after the communicator is freed, while released kernels may still wait for
 * peers. It uses only `status` and `peers`. */
void watchdog_tick_after_close(struct watchdog *watchdog);

/* Any thread may call these. */
bool watchdog_has_stall(const struct watchdog *watchdog);
void watchdog_check_mismatch(const struct watchdog *watchdog);
void watchdog_release(const struct watchdog *watchdog);

#endif
