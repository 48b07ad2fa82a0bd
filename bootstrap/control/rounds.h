/* The steps of start-up that all ranks of a job take together, once they know each other. A failure
 * of any of these ends start-up. */
#ifndef BOOTSTRAP_CONTROL_ROUNDS_H
#define BOOTSTRAP_CONTROL_ROUNDS_H

#include "bootstrap/job/job.h"

/* With no bytes, a barrier. */
chorale_status round_allgather(struct job *job, const void *mine, uint32_t bytes, void *all);

/* Whether something works on a rank, is not there at all, or is there and does not work. */
enum vote { VOTE_WORKS, VOTE_LACKS, VOTE_FAILS };

struct vote_result {
    enum vote vote; /* VOTE_WORKS or VOTE_LACKS if all have said so, and otherwise VOTE_FAILS */
    uint32_t rank;  /* for VOTE_FAILS: the first on which it does not work, and why */
    char reason[MESSAGE_BYTES / 4];
};

/* Unless `own` is VOTE_WORKS, chorale_last_error() has the reason. */
chorale_status round_vote(struct job *job, enum vote own, struct vote_result *result);

/* Pass a descriptor, or -1 for none, and some bytes. Each send has one receive, in the same order.
 * Where ranks cannot pass descriptors, the receiver gets -1. */
chorale_status round_send(struct job *job, uint32_t peer, int fd, const void *data, uint32_t bytes);
chorale_status round_receive(struct job *job, uint32_t peer, int *fd, void *data, uint32_t bytes);

#endif
