/* Finds out who is really late. The peer that a rank waits for may itself be waiting, so the
 * control thread of a stalled rank keeps asking that peer's for its standing. The name of the rank
 * at the end of the chain travels back one hop with each answer. */
#ifndef BOOTSTRAP_INQUIRY_H
#define BOOTSTRAP_INQUIRY_H

#include <pthread.h>

#include "bootstrap/dial.h"

struct standing {
    uint32_t is_waiting;
    uint32_t culprit;
    uint64_t call[2]; /* the executor's name for the call that waits */
};

struct inquiry {
    pthread_mutex_t lock; /* over this paragraph */
    uint32_t awaited;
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

/* For the executor, which must repeat it at least ten times a second while it waits. Returns the
 * peer's standing as far as it is known, with the likeliest culprit filled in. Fails the job if the
 * peer has left. */
struct standing inquiry_note_wait(struct job *job, uint32_t peer, const uint64_t call[2],
                                  uint64_t waited_ns);

/* For the control thread. */
void inquiry_answer(struct job *job, int fd);
void inquiry_fill_polls(const struct inquiry *inquiry, struct pollfd polls[MAX_ENDPOINTS]);
void inquiry_serve(struct job *job);

#endif
