/* What a rank's control thread tells a peer that is finding the lost ranks, or shrinking. */
#ifndef BOOTSTRAP_CONTROL_REPORT_H
#define BOOTSTRAP_CONTROL_REPORT_H

#include "bootstrap/control/request.h"

#define REFUSAL_BYTES 256

struct report {
    /* The rules are those of liveness.h. */
    uint8_t saw_end[SIDES];       /* C4: that neighbour's messages ended with no notice of a drop */
    uint8_t may_have_been_silent; /* C5: others may have found this rank silent */
    uint8_t has_dropped_asker;
    uint8_t is_in_doubt; /* C6: it does not know whether its last shrink succeeded */

    /* The oldest of the rank's shrinks that wait for ranks to arrive, or zeros. See shrinks.h. */
    uint8_t awaits_asker;
    uint64_t shrink_hash;
    uint64_t refusals_before; /* `refusals` when it began */

    uint64_t gathered_hash;      /* of the latest shrink that all its ranks have joined */
    uint64_t refusals;           /* shrinks refused on this rank since that one */
    char refusal[REFUSAL_BYTES]; /* describes the latest; a peer may have left out the terminator */
    uint64_t excluded_itself_by; /* the latest one's hash if it excluded this rank, or else 0 */
};

/* A request for a report. Starts zeroed. */
struct query {
    struct request request;
    struct report report;
};

/* A `shrink_hash` other than 0 stands for the asker's list of excluded ranks. A peer that waits
 * with a different list then knows that the two shrinks conflict. */
static inline void query_start(const struct job *job, uint32_t peer, uint64_t shrink_hash,
                               uint64_t timeout_ns, struct query *query)
{
    request_start(job, peer,
                  (struct outgoing){SERVICE_REPORT, .data = &shrink_hash, sizeof shrink_hash},
                  &query->report, sizeof query->report, timeout_ns, &query->request);
}

#endif
