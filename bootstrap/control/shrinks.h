/* A rank's record of its shrinks of a job, and its checks on the ranks that a shrink waits for.
 *
 * The ranks of a shrink hold a rendezvous that the lowest of them hosts. A rank that is missing may
 * never reach it: it may be dead, have another list, or have had its call refused. So each rank
 * that waits asks the following ranks for their reports, until it reaches one in the same shrink.
 *
 * A refused call still counts in the order of calls. A rank counts its refused shrinks since the
 * last one that all ranks joined, and only ranks with equal counts meet. If a peer's count is
 * higher, this call was refused on that peer, so it fails here and is counted too. */
#ifndef BOOTSTRAP_CONTROL_SHRINKS_H
#define BOOTSTRAP_CONTROL_SHRINKS_H

#include <pthread.h>
#include <stdatomic.h>

#include "bootstrap/control/report.h"

/* One call. */
struct shrink {
    struct job *job;
    uint64_t shrink_hash; /* of the list of excluded ranks */
    uint32_t rank, size, lowest;

    /* The rest is shrinks.c's. */
    uint64_t refusals_before, hash_before; /* `refusals` and `gathered_hash` when it began */
    bool is_gathering;                     /* it waits for ranks to arrive */
    bool is_by_lost_ranks;                 /* its list is the latest list of lost ranks */
    bool is_recovery;                      /* that, or the job has failed */
    bool has_met_refusal;                  /* a peer's matching call was refused */
    TAILQ_ENTRY(shrink) link;
    uint32_t conflicting_rank; /* that is sure to have another list, or else this rank */

    struct query query;
    uint32_t asked, sweeps; /* a sweep is one pass of queries */
    bool has_asked, suspects_conflict;
    uint64_t next_query_ns;

    bool is_excluded[]; /* by rank */
};

/* The control lock guards it. */
struct shrinks {
    TAILQ_HEAD(, shrink) gathering; /* those that wait for ranks to arrive, the oldest first */
    struct shrink *recovery; /* the latest to succeed; it also excludes all that earlier ones did */
    uint64_t lost_hash;      /* of the latest list of lost ranks */
    uint64_t gathered_hash;  /* of the latest shrink that all its ranks have joined */
    atomic_bool is_in_doubt; /* C6 of liveness.h */

    uint64_t refusals;
    char refusal[REFUSAL_BYTES];
    struct shrink *without_self; /* the latest to be refused, if it excluded this rank */
};

/* Sets job->shrinks. */
chorale_status shrinks_open(struct job *job);

/* NULL is accepted. */
void shrinks_close(struct shrinks *shrinks);

/* Notes the latest list of lost ranks. A shrink by that list follows C3 and C6 of liveness.h. */
void shrinks_note_lost(struct shrinks *shrinks, const int *lost, int count);
bool shrinks_have_dropped(struct shrinks *shrinks, uint32_t rank);

/* Needs the control lock. `shrink_hash` is the query's. */
void shrinks_fill_report(struct shrinks *shrinks, uint32_t asker, uint64_t shrink_hash,
                         struct report *report);

/* The ranks in `excluded` are valid, but may repeat. */
chorale_status shrink_make(struct job *job, const int *excluded, int count, struct shrink **out);

/* Counts a call that is refused for the reason in chorale_last_error(). Takes over its `shrink`,
 * which is NULL if it got no further than a bad list. */
void shrinks_note_refusal(struct job *job, struct shrink *shrink);

/* Gets the id of its rendezvous. A rank calls this from one thread at a time. */
chorale_status shrink_begin(struct shrink *shrink, struct unique_id *unique_id);

/* A `check` for that rendezvous, whose context is the shrink. */
chorale_status shrink_check(void *context);

/* For the rounds after the first. A recovery does not wait long for a rank that stops in them. */
uint64_t shrink_later_timeout_ns(const struct shrink *shrink, uint64_t timeout_ns);

/* Comes after the first round, and before the last. */
void shrink_note_arrival_of_all(struct shrink *shrink);

/* Ends and frees one that has begun, and returns its status. `rendezvous` is NULL if the shrink
 * failed before that began. */
chorale_status shrink_end(struct shrink *shrink, const struct rendezvous *rendezvous,
                          chorale_status status);

#endif
