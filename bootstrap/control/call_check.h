/* Compares the ranks' call logs, which finds a mismatch between calls even if no rank waits. */
#ifndef BOOTSTRAP_CONTROL_CALL_CHECK_H
#define BOOTSTRAP_CONTROL_CALL_CHECK_H

#include "bootstrap/job/job.h"

/* The collectives that the executor has run, and what to call if a peer's differ. */
struct call_check {
    const struct call_log *call_log;
    void (*on_mismatch)(struct job *, uint32_t peer, struct chorale_signature mine,
                        struct chorale_signature theirs);
};

/* The latest calls that any rank is known to have made. Each place in the order has room for a
 * second call that differs from the first, so that whatever a rank calls there differs from one of
 * them. Starts zeroed. */
struct known_calls {
    struct known_call {
        struct call_log_entry entry;
        uint64_t rank;
    } calls[CALL_LOG_ENTRIES][2];
};

/* Compares `received` with this rank's call log, and adds both to `known`, which may
 * be `received`. */
void call_check_run(const struct call_check *check, struct job *job,
                    const struct known_calls *received, struct known_calls *known);

#endif
