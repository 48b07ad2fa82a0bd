/* A host thread's wait for one peer, outside any executor. It fails as an executor's would. */
#ifndef COLLECTIVES_COMM_PEER_WAIT_H
#define COLLECTIVES_COMM_PEER_WAIT_H

#include "collectives/exec/diagnose.h"
#include "lib/backoff.h"

struct vigil {
    struct job *job;
    uint32_t peer;
    struct chorale_signature call;
    uint64_t warned_ns; /* the rest starts zeroed */
    struct backoff backoff;
    uint64_t activity; /* the peer's, when it was last noted */
};

/* After each poll that fails. Returns the job's failure, which may be this wait's timeout. */
static inline chorale_status vigil_pause(struct vigil *vigil)
{
    uint64_t waited_ns = backoff_pause(&vigil->backoff);
    if (waited_ns)
        blame_wait(vigil->job, &(struct suspects){1, {vigil->peer}}, vigil->call, waited_ns,
                   &vigil->warned_ns);
    return fault_report(&vigil->job->fault);
}

/* A peer is not late while this count changes. */
static inline void vigil_note_activity(struct vigil *vigil, uint64_t activity)
{
    if (activity != vigil->activity)
        vigil->backoff = (struct backoff){0};
    vigil->activity = activity;
}

#endif
