/* Finds out who is really late. The peers that a rank waits for may themselves be waiting, also for
 * each other. So the control thread of a stalled rank asks theirs in turn, and stays with one that
 * is not waiting, does not answer, or knows of such a rank. That name travels back one hop with
 * each answer. */
#ifndef BOOTSTRAP_CONTROL_STALL_PROBE_H
#define BOOTSTRAP_CONTROL_STALL_PROBE_H

#include <pthread.h>

#include "bootstrap/socket/connect.h"

#define MOST_AWAITED_RANKS 32

/* The peers that a rank waits for, the likeliest first. Starts zeroed. */
struct awaited_ranks {
    uint32_t count;
    uint32_t ranks[MOST_AWAITED_RANKS];
};

static inline bool awaited_ranks_include(const struct awaited_ranks *awaited_ranks, uint32_t rank)
{
    for (uint32_t i = 0; i < awaited_ranks->count; i++)
        if (awaited_ranks->ranks[i] == rank)
            return true;
    return false;
}

static inline void awaited_ranks_add(struct awaited_ranks *awaited_ranks, uint32_t rank)
{
    if (awaited_ranks->count < MOST_AWAITED_RANKS && !awaited_ranks_include(awaited_ranks, rank))
        awaited_ranks->ranks[awaited_ranks->count++] = rank;
}

struct wait_state {
    uint32_t is_waiting;
    uint32_t awaited, culprit;
    uint32_t is_sure; /* that the culprit waits for nobody */
    uint64_t call[2]; /* the executor's name for the call that waits */
};

struct stall_probe {
    pthread_mutex_t lock; /* over this paragraph */
    struct awaited_ranks awaited_ranks;
    uint32_t awaited; /* the one whose turn it is */
    bool has_result;  /* from it: an answer, or none in time */
    uint64_t call[2];
    uint64_t noted_ns, waited_ns;
    struct wait_state heard; /* from `awaited`, during this wait */
    uint64_t refused_ns;     /* when it was first found gone; 0 if it was not */

    /* The control thread's question. */
    uint32_t asked;
    bool is_connecting;
    struct connector connector;
    int fd;
    uint64_t next_question_ns;
};

struct job;

void stall_probe_init(struct stall_probe *stall_probe);
void stall_probe_close(struct stall_probe *stall_probe);

/* For the executor, which must repeat it at least ten times a second while it waits. Returns one
 * suspect's standing as far as it is known, with that rank as `awaited` and the likeliest culprit
 * filled in. Fails the job if that rank has left. */
struct wait_state stall_probe_note_wait(struct job *job, const struct awaited_ranks *awaited_ranks,
                                        const uint64_t call[2], uint64_t waited_ns);

/* For the control thread. */
void stall_probe_answer(struct job *job, int fd);
void stall_probe_fill_polls(const struct stall_probe *stall_probe,
                            struct pollfd polls[MAX_ENDPOINTS]);
void stall_probe_serve(struct job *job);

#endif
