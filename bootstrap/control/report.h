/* What a rank's control thread tells a peer that is finding the lost ranks, or shrinking. */
#ifndef BOOTSTRAP_CONTROL_REPORT_H
#define BOOTSTRAP_CONTROL_REPORT_H

#include "bootstrap/control/request.h"

#define REFUSAL_BYTES 256

struct report {
    /* The steps are those of liveness.h. */
    uint8_t saw_end[SIDES];       /* C4 */
    uint8_t may_have_been_silent; /* C5 */
    uint8_t has_dropped_asker, is_in_doubt;

    /* The oldest of the rank's shrinks that wait for ranks to arrive, or zeros. */
    uint8_t awaits_asker;
    uint64_t shrink_hash, refusals_before;

    uint64_t gathered_hash; /* of the latest shrink to which all have come */
    uint64_t refusals;
    char refusal[REFUSAL_BYTES]; /* describes the latest; a peer may have left out the terminator */
    uint64_t excluded_itself_by; /* the hash of that shrink, if its list had the rank itself */
};

/* A request for a report. Starts zeroed. */
struct query {
    struct request request;
    struct report report;
};

/* A `shrink_hash` other than 0 tells a rank with another list that the two wait for each other. */
static inline void query_start(const struct job *job, uint32_t peer, uint64_t shrink_hash,
                               uint64_t timeout_ns, struct query *query)
{
    request_start(job, peer,
                  (struct outgoing){SERVICE_REPORT, .data = &shrink_hash, sizeof shrink_hash},
                  &query->report, sizeof query->report, timeout_ns, &query->request);
}

#endif
