/* A job: the ranks of one communicator, how to reach them, and their first failure. */
#ifndef BOOTSTRAP_JOB_JOB_H
#define BOOTSTRAP_JOB_JOB_H

#include "bootstrap/rendezvous/client.h"
#include "lib/call_log.h"
#include "lib/fault.h"
#include "lib/host.h"
#include "lib/settings.h"
#include "lib/topology/topology.h"

/* What a connection or a message is for. */
enum service {
    /* Connections. The first is the one that carries messages. */
    SERVICE_LINK = 1, /* a socket of a network */
    SERVICE_RELAY,    /* the same, of the channels' network */
    /* Messages. */
    SERVICE_RING,
    SERVICE_REPLY,
    SERVICE_QUEUE,
    SERVICE_STALL_PROBE,
    SERVICE_REPORT,
    SERVICE_SUBGROUP,
    SERVICE_ARENA,
    SERVICE_REGISTRATION,
    SERVICE_WINDOW,
    SERVICE_COUNT
};

/* What each rank tells the others about itself. */
struct rank_info {
    struct listen_address listen_address; /* of its process */
    uint64_t id;                          /* within its process; never 0, and never used again */
    uint64_t node;                        /* a label; see struct topology */
    uint64_t peer_timeout_ns;             /* its job_peer_timeout_ns() */
    uint64_t max_blocks;                  /* its setting */
    uint64_t port_bits; /* 0, unless the fabric is rail-only; see struct net_context */
    char host[HOST_NAME_BYTES];
    int64_t pid;
    bool has_named_node;   /* by its setting */
    atomic_bool is_silent; /* as this rank's latest liveness check has found it */
};

/* A rank that has left the job, and how many splits of it the rank had made. */
struct departure {
    uint32_t rank_after; /* one more than the rank, or 0 if none is known to have left */
    uint32_t splits;
};

/* The allgather of whatever has launched the ranks, such as MPI. */
struct launcher_allgather {
    chorale_status (*run)(void *context, const void *mine, size_t bytes, void *all); /* or NULL */
    void *context;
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

    /* Start-up. A split has no rendezvous, and its rounds go by messages. */
    struct rendezvous rendezvous;
    bool has_rendezvous;
    struct launcher_allgather allgather;
    bool lacks_allgather; /* as all ranks know */
    uint32_t rounds;

    /* Of this job as a parent; see bootstrap/control/split.c. */
    uint32_t splits_made[2];
    _Atomic struct departure departure;
    _Atomic uint64_t failed_splits[16];
    atomic_uint failed_split_count;

    /* The state of the modules in bootstrap/control. Each is NULL until it has started. */
    struct mailbox *mailbox;
    struct control *control;
    struct ring *ring;
    struct requests *requests;
    struct message_queue *messages;
    struct stall_probe *stall_probe;
    struct subgroups *subgroups;
    struct shrinks *shrinks;
};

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
    return (struct hello){
        .secret = job->secret, .from = job->rank, .to = job->ranks[peer].id, .service = service};
}

/* Whether messages between the two ranks go over a Unix socket, and so can carry descriptors. */
static inline bool job_can_pass_fds(const struct job *job, uint32_t peer)
{
    const struct rank_info *own = &job->ranks[job->rank], *other = &job->ranks[peer];
    return own->node == other->node && own->listen_address.host == other->listen_address.host;
}

/* The ranks on either side of one, counting round. */
enum ring_side { SIDE_BEFORE, SIDE_AFTER, SIDES };

static inline uint32_t job_rank_beside(const struct job *job, uint32_t rank, enum ring_side side)
{
    return (rank + (side == SIDE_AFTER ? 1 : job->size - 1)) % job->size;
}

/* How long a peer may be silent before this rank counts it as lost. */
static inline uint64_t job_peer_timeout_ns(const struct job *job)
{
    return min_u64(job->settings.network_timeout_ns, job->settings.timeout_ns);
}

/* Describes a failure to connect, with the errno `cause`. */
chorale_status job_fail_to_connect(const struct job *job, uint32_t peer, int cause);

/* One that has said goodbye, or UINT32_MAX. */
static inline uint32_t job_departed_rank(const struct job *job)
{
    const struct departure departure = job->departure;
    return departure.rank_after - 1;
}

#endif
