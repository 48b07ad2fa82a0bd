/* A rank's record of its shrinks of a job, and its watch on the ranks that one waits for.
 *
 * The ranks of a shrink meet where the lowest of them says. No call of a rank that is missing need
 * ever reach that meeting: it may be dead, have another list, or have had its call refused. So each
 * rank that waits asks the ranks after it for their reports, up to the next that waits with it.
 *
 * A refused call uses up its place in the order. A rank counts its refused shrinks since the last
 * to which all came, and only ranks with equal counts meet. One that finds a peer's count ahead of
 * its own has made the call that the peer had refused, so that fails and is counted too. */
#ifndef BOOTSTRAP_CONTROL_SHRINKS_H
#define BOOTSTRAP_CONTROL_SHRINKS_H

#include <pthread.h>
#include <stdatomic.h>

#include "bootstrap/control/report.h"
#include "bootstrap/rendezvous/client.h"

struct job;

/* One call. */
struct shrink {
    struct job *job;
    uint64_t shrink_hash; /* stands for the list */
    uint32_t rank, size, lowest;

    /* The rest is shrinks.c's. */
    uint64_t refusals_before, shrink_hash_before;
    bool follows_census, is_recovery, has_met_refusal;
    struct shrink *next;
    uint32_t rival; /* a rank that is sure to have another list, or else this rank */

    struct query query;
    uint32_t asked, sweeps;
    bool awaited_ranks_rival;
    uint64_t next_query_ns;

    bool is_out[]; /* by rank */
};

/* Starts zeroed, but for the lock. */
struct shrinks {
    pthread_mutex_t lock;
    struct shrink *gathering; /* those that wait for ranks to arrive, the oldest first */
    struct shrink *recovery;  /* the latest to succeed; it has all the ranks that any has dropped */
    uint64_t census_shrink_hash, gathered_shrink_hash;
    atomic_bool is_in_doubt;

    uint64_t refusals;
    char refusal[REFUSAL_BYTES];
    struct shrink *without_self; /* the latest to be refused, if it excluded this rank */
};

void shrinks_close(struct shrinks *shrinks);

/* A shrink by the list of the latest census is held to census.h. */
void shrinks_note_census(struct shrinks *shrinks, const int *lost, int count);
bool shrinks_have_dropped(struct shrinks *shrinks, uint32_t rank);

/* For the control thread. */
void shrinks_fill_report(struct shrinks *shrinks, const struct hello *hello, struct report *report);

/* The ranks in `excluded` are valid, but may repeat. */
chorale_status shrink_make(struct job *job, const int *excluded, int count, struct shrink **out);

/* Counts a call that is refused for the reason in chorale_last_error(). Takes over its `shrink`,
 * which is NULL if it got no further than a bad list. */
void shrinks_note_refusal(struct job *job, struct shrink *shrink);

/* Gets the invitation to its meeting. A rank calls this from one thread at a time. */
chorale_status shrink_begin(struct shrink *shrink, struct unique_id *unique_id);

/* A `watch` for that meeting, whose context is the shrink. */
chorale_status shrink_watch(void *context);

/* For the rounds after the first. A recovery does not wait long for a rank that stops in them. */
uint64_t shrink_later_timeout_ns(const struct shrink *shrink, uint64_t timeout_ns);

/* Comes after the first round, and before the last. */
void shrink_note_arrival_of_all(struct shrink *shrink);

/* Ends and frees one that has begun, and returns its status. `meeting` is NULL if it never came to
 * that. */
chorale_status shrink_end(struct shrink *shrink, const struct rendezvous *rendezvous,
                          chorale_status status);

#endif
