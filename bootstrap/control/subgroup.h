/* Lets ranks of a job meet again, as they do to split or shrink it. Each dials the same one of them
 * with SERVICE_MEET, and gets the invitation to the oldest meeting for that occasion which it has
 * not had. That rank's control thread starts a root for the first to ask, so none needs a call from
 * another. */
#ifndef BOOTSTRAP_CONTROL_SUBGROUP_H
#define BOOTSTRAP_CONTROL_SUBGROUP_H

#include "bootstrap/job/job.h"

struct subgroup_kind {
    bool is_shrink;
    uint32_t expected_ranks;
    uint64_t key; /* its low bits tell apart meetings that are otherwise alike */
};

/* Sets job->usher. */
chorale_status subgroup_open(struct job *job);

/* After the control thread has stopped. NULL is accepted. */
void subgroup_close(struct subgroup *subgroup);

/* A rank asks from one thread at a time. `cancel_fd`, which may be -1, ends the wait. */
chorale_status subgroup_ask(const struct job *job, uint32_t host,
                            struct subgroup_kind subgroup_kind, uint64_t patience_ns, int cancel_fd,
                            struct unique_id *unique_id);

/* Sends nobody else to the meeting that this rank was sent to, which has failed. A host that does
 * not answer at once is not waited for. */
void subgroup_cancel(const struct job *job, uint32_t host, struct subgroup_kind subgroup_kind);

#endif
