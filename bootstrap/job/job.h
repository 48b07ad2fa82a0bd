/* A job: the ranks of one communicator, how to reach them, and their shared fate. */
#ifndef BOOTSTRAP_JOB_JOB_H
#define BOOTSTRAP_JOB_JOB_H

#include "bootstrap/control/shrinks.h"
#include "bootstrap/control/stall_probe.h"
#include "bootstrap/rendezvous/client.h"
#include "lib/call_log.h"
#include "lib/fault.h"
#include "lib/host.h"
#include "lib/settings.h"
#include "lib/topology/topology.h"

/* What each rank tells the others about itself. */
struct rank_info {
    struct listen_address listen_address;
    uint64_t node;
    uint64_t shrink_hash;
    uint64_t patience_ns; /* its job_peer_timeout_ns() */
    struct settings_digest settings;
    char host[HOST_NAME_BYTES];
    int64_t pid;
    atomic_bool is_silent; /* as this rank's latest census has found it */
};

struct job {
    uint32_t rank, size;
    struct secret secret;
    struct settings settings;
    struct rank_info *ranks;
    struct topology topology;
    struct fault fault;
    struct call_log call_log; /* the calls that the application has made */
    uint64_t calls_made;
    struct stall_probe stall_probe;
    struct shrinks shrinks;
    atomic_uint leaver;           /* one more than a rank that is known to be leaving, or 0 */
    struct rendezvous rendezvous; /* open until start-up ends */
    _Atomic uint64_t connect_timeout_ns; /* the meeting's until then */
    struct control *control;
    struct subgroup *subgroup;
    struct messages *messages;
};

/* Enters the meeting. Whatever it returns, the job may be closed. If later set-up fails, tell the
 * others with rendezvous_quit(). Start-up ends early once `cancel_fd` is readable; that may be -1.
 */
chorale_status job_open(const struct unique_id *unique_id, uint32_t rank, uint32_t size,
                        const struct settings *settings, int cancel_fd, struct job *job);

/* Learns the members and the topology, and starts the control thread. `name` may be empty.
 * `lineage` stands for the ranks that a shrink has left out, and must be the same on all. */
chorale_status job_start(struct job *job, const char *name, uint64_t shrink_hash);

/* Says goodbye, or passes on the failure if there is one. */
void job_close(struct job *job);

/* "rank 3 (node7, pid 1234)" */
struct rank_name {
    char text[HOST_NAME_BYTES + 48];
};

struct rank_name job_name(const struct job *job, uint32_t rank);

/* Makes the failure in chorale_last_error() stick, and returns the job's first one. */
chorale_status job_fail(struct job *job, chorale_status status);

void job_abort(struct job *job);

static inline struct hello job_hello(const struct job *job, uint32_t peer, enum service service)
{
    return (struct hello){job->secret, job->rank, peer, service, 0};
}

static inline uint32_t job_rank_beside(const struct job *job, uint32_t rank, enum ring_side side)
{
    return (rank + (side == SIDE_AFTER ? 1 : job->size - 1)) % job->size;
}

/* How long a peer may be silent before this rank counts it as lost. */
static inline uint64_t job_peer_timeout_ns(const struct job *job)
{
    return min_u64(job->settings.network_timeout_ns, job->settings.timeout_ns);
}

/* Starts to ask the peer for its report. */
void job_query(const struct job *job, uint32_t peer, uint32_t tag, uint64_t patience_ns,
               struct query *query);

/* Blocks until it has a connection to the peer's control thread, or the job fails. */
chorale_status job_connect(const struct job *job, uint32_t peer, enum service service, int *fd);

/* Describes a dial that has ended with the errno `cause`. */
chorale_status job_fail_to_connect(const struct job *job, uint32_t peer, enum service service,
                                   int cause);

#endif
