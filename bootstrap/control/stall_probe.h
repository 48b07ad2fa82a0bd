/* Finds out who is really late. The peers that a rank waits for may themselves be waiting, also for
 * each other. So a stalled rank asks their control threads in turn, and stays with a peer that is
 * not waiting, does not answer, or knows of such a rank. That name travels back one hop with each
 * answer. */
#ifndef BOOTSTRAP_CONTROL_STALL_PROBE_H
#define BOOTSTRAP_CONTROL_STALL_PROBE_H

#include "bootstrap/job/job.h"

#define MAX_AWAITED_RANKS 32

/* The peers that a rank waits for, the likeliest first. Starts zeroed. */
struct awaited_ranks {
    uint32_t count;
    uint32_t ranks[MAX_AWAITED_RANKS];
};

static inline bool awaited_ranks_include(const struct awaited_ranks *set, uint32_t rank)
{
    for (uint32_t i = 0; i < set->count; i++)
        if (set->ranks[i] == rank)
            return true;
    return false;
}

static inline void awaited_ranks_add(struct awaited_ranks *set, uint32_t rank)
{
    if (set->count < MAX_AWAITED_RANKS && !awaited_ranks_include(set, rank))
        set->ranks[set->count++] = rank;
}

struct wait_state {
    uint32_t is_waiting;
    uint32_t awaited, culprit;
    uint16_t is_sure;  /* that the culprit waits for nobody */
    uint16_t has_left; /* `awaited`, and long enough ago for all that it sent to have come */
    uint64_t call[2];  /* the executor's name for the call that waits */
};

/* A wait that is shorter than this is not worth noting. */
#define STALL_NS (50 * MILLISECOND)

/* Sets job->stall_probe. */
chorale_status stall_probe_open(struct job *job);

/* Cancels any question. The memory is for free(), once the mailbox has closed. NULL is accepted. */
void stall_probe_stop(struct stall_probe *probe);

/* Repeat it at least ten times a second during a wait. Returns one awaited rank's state as far as
 * it is known, with that rank as `awaited` and the likeliest culprit filled in. */
struct wait_state stall_probe_note_wait(struct job *job, const struct awaited_ranks *awaited,
                                        const uint64_t call[2], uint64_t waited_ns);

#endif
