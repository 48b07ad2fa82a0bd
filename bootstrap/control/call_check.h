/* Compares the ranks' journals, which finds a mismatch between calls even if no rank waits. */
#ifndef BOOTSTRAP_CONTROL_CALL_CHECK_H
#define BOOTSTRAP_CONTROL_CALL_CHECK_H

#include "bootstrap/job/job.h"

/* The collectives that the executor has run, and whom to tell if a peer ran another in the place of
 * one. */
struct audit {
    const struct journal *journal;
    void (*object)(struct job *, uint32_t peer, struct chorale_signature mine,
                   struct chorale_signature theirs);
};

/* The latest calls that any rank is known to have made. Each place in the order has room for a
 * second call that differs from the first, so that whatever a rank calls there differs from one of
 * them. Starts zeroed. */
struct known_calls {
    struct known_call {
        struct journal_entry entry;
        uint64_t rank;
    } calls[JOURNAL_ENTRIES][2];
};

/* Compares `heard` with this rank's journal, and adds both to `known`, which may be `heard`. */
void audit_run(const struct audit *audit, struct job *job, const struct known_calls *heard,
               struct known_calls *known);

#endif
