/* A host thread's wait for one peer, outside any executor. It fails as an executor's would. */
#ifndef COLLECTIVES_COMM_PEER_WAIT_H
#define COLLECTIVES_COMM_PEER_WAIT_H

#include "collectives/exec/diagnose.h"
#include "lib/backoff.h"

struct peer_wait {
    struct job *job;
    uint32_t peer;
    struct chorale_signature call;
    uint64_t warned_ns; /* the rest starts zeroed */
    struct backoff backoff;
    uint64_t activity; /* the peer's, when it was last noted */
};

/* Call it after each poll that finds nothing. Returns the job's failure, such as this timeout. */
static inline chorale_status peer_wait_pause(struct peer_wait *peer_wait)
{
    uint64_t waited_ns = backoff_pause(&peer_wait->backoff);
    if (waited_ns)
        diagnose_wait(peer_wait->job, &(struct awaited_ranks){1, {peer_wait->peer}},
                      peer_wait->call, waited_ns, &peer_wait->warned_ns);
    return fault_report(&peer_wait->job->fault);
}

/* A peer is not late while this count changes. */
static inline void peer_wait_note_activity(struct peer_wait *peer_wait, uint64_t activity)
{
    if (activity != peer_wait->activity)
        peer_wait->backoff = (struct backoff){0};
    peer_wait->activity = activity;
}

#endif
