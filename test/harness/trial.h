/* A trial is one run of a case under the forking driver. It has a process of its own, the
 * supervisor, which forks the ranks and injects the faults. They keep in step through shared
 * memory. This file has what both sides use, and the rank's side; see also supervisor.h and pool.h.
 *
 * A failed check, skip() and die() end the whole trial, from any of its processes and threads. */
#ifndef TEST_HARNESS_TRIAL_H
#define TEST_HARNESS_TRIAL_H

#include <sys/types.h>

#include "test/harness/check.h"

#define MAX_TRIAL_RANKS 8
#define RANK(rank) (1u << (rank)) /* as a member of a set */

struct shared_state {
    /* The first process to fail or skip sets `has_writer`, writes the result, and
     * sets `is_done`. */
    atomic_bool has_writer, is_done;
    struct result result;

    struct rank_state {
        atomic_int barriers, notifications; /* how many it has reached, and sent */
        atomic_bool vote, is_gone;
        char note[128]; /* printed with the result */
    } ranks[MAX_TRIAL_RANKS];

    atomic_int notifications; /* from the supervisor to the ranks */
    _Atomic double fault_s;   /* when the latest fault was injected */
    atomic_uint killed;       /* a set of ranks */
};

struct trial {
    char name[256];
    int size;
    int limit_s;
    uint64_t seed;
    bool verbose; /* print the time and the ranks' stderr even if it passes */

    /* These see the program's variables as they were at pool_start(). */
    void (*prepare)(void);   /* in the supervisor, before there are ranks; may be NULL */
    void (*run_rank)(void);  /* in each rank */
    void (*supervise)(void); /* in the supervisor, beside the ranks; may be NULL */

    /* The supervisor sets these. */
    int rank; /* NO_RANK in the supervisor */
    pid_t supervisor;
    struct shared_state *shared;
};

/* The trial that this process belongs to. */
extern struct trial trial;

/* Zeroed memory, shared with the processes that are forked later. */
void *allocate_shared(size_t bytes);

/* A fork whose child does not outlive the caller. */
pid_t fork_bound(void);

/* ---- For ranks. The supervisor's time limit bounds every wait. ---- */

/* Barriers of the ranks that are alive. The second returns whether any said yes. */
void rank_barrier(void);
bool rank_any(bool yes);

/* Notifies the supervisor that this rank has reached the case's next point. */
void rank_notify(void);

/* Waits for the next supervisor_notify() that this rank has not yet waited for. */
void rank_await_supervisor(void);

_Noreturn void rank_await_kill(void);

/* Waits until the ranks of the set have ended. */
void rank_await_gone(unsigned ranks);

#endif
