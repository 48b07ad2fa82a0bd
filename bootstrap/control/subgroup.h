/* Gives the ranks of a shrink the id of their rendezvous. Each asks the same one of them, the host,
 * and gets the oldest id for that kind of shrink which it has not had. The host's control thread
 * starts a server for the first to ask, so no rank needs a call from another. */
#ifndef BOOTSTRAP_CONTROL_SUBGROUP_H
#define BOOTSTRAP_CONTROL_SUBGROUP_H

#include "bootstrap/job/job.h"

struct subgroup_kind {
    uint64_t key; /* tells apart shrinks that are otherwise alike */
    uint32_t expected_ranks;
    uint32_t cancels; /* subgroup.c's own */
};

/* Sets job->subgroups. */
chorale_status subgroups_open(struct job *job);

/* After the mailbox has closed. NULL is accepted. */
void subgroups_close(struct subgroups *subgroups);

/* A rank asks from one thread at a time. */
chorale_status subgroup_ask(const struct job *job, uint32_t host, struct subgroup_kind kind,
                            uint64_t timeout_ns, struct unique_id *id);

/* Keeps the host from giving out the id that this rank got, whose rendezvous has failed. A host
 * that does not answer at once is not waited for. */
void subgroup_cancel(const struct job *job, uint32_t host, struct subgroup_kind kind);

#endif
