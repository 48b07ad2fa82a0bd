/* Finds out who is really late. The peers that a rank waits for may themselves be waiting, also for
 * each other. So the control thread of a stalled rank asks theirs in turn, and stays with one that
 * is not waiting, does not answer, or knows of such a rank. That name travels back one hop with
 * each answer. */
#ifndef BOOTSTRAP_CONTROL_STALL_PROBE_H
#define BOOTSTRAP_CONTROL_STALL_PROBE_H

#include <pthread.h>

#include "bootstrap/socket/connect.h"

#define MOST_SUSPECTS 32

/* The peers that a rank waits for, the likeliest first. Starts zeroed. */
struct suspects {
    uint32_t count;
    uint32_t ranks[MOST_SUSPECTS];
};

static inline bool suspects_include(const struct suspects *suspects, uint32_t rank)
{
    for (uint32_t i = 0; i < suspects->count; i++)
        if (suspects->ranks[i] == rank)
            return true;
    return false;
}

static inline void suspects_add(struct suspects *suspects, uint32_t rank)
{
    if (suspects->count < MOST_SUSPECTS && !suspects_include(suspects, rank))
        suspects->ranks[suspects->count++] = rank;
}

struct standing {
    uint32_t is_waiting;
    uint32_t awaited, culprit;
    uint32_t is_sure; /* that the culprit waits for nobody */
    uint64_t call[2]; /* the executor's name for the call that waits */
};

struct inquiry {
    pthread_mutex_t lock; /* over this paragraph */
    struct suspects suspects;
    uint32_t awaited; /* the one whose turn it is */
    bool has_result;  /* from it: an answer, or none in time */
    uint64_t call[2];
    uint64_t noted_ns, waited_ns;
    struct standing heard; /* from `awaited`, during this wait */
    uint64_t refused_ns;   /* when it was first found gone; 0 if it was not */

    /* The control thread's question. */
    uint32_t asked;
    bool is_dialling;
    struct dial dial;
    int fd;
    uint64_t next_question_ns;
};

struct job;

void inquiry_init(struct inquiry *inquiry);
void inquiry_close(struct inquiry *inquiry);

/* For the executor, which must repeat it at least ten times a second while it waits. Returns one
 * suspect's standing as far as it is known, with that rank as `awaited` and the likeliest culprit
 * filled in. Fails the job if that rank has left. */
struct standing inquiry_note_wait(struct job *job, const struct suspects *suspects,
                                  const uint64_t call[2], uint64_t waited_ns);

/* For the control thread. */
void inquiry_answer(struct job *job, int fd);
void inquiry_fill_polls(const struct inquiry *inquiry, struct pollfd polls[MAX_ENDPOINTS]);
void inquiry_serve(struct job *job);

#endif
