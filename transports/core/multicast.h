/* Memory of which every rank has a copy, and one address that reaches all of its node's copies.
 * Either all ranks have it or none has: they take each step of the set-up together, and vote after
 * it. */
#ifndef TRANSPORTS_CORE_MULTICAST_H
#define TRANSPORTS_CORE_MULTICAST_H

#include "transports/core/transport.h"

/* In a job of several nodes. */
#define MAX_MULTICAST_NODE_RANKS 32

struct multicast {
    struct job *job;
    const struct device *device;
    const struct transport
        *transport;      /* NULL unless it is asked for, and once the ranks fall back */
    bool is_named;       /* in the list of transports, which allows sums */
    uint32_t rank, size; /* within the node */
    bool shares_gpus;    /* some GPU has several ranks */
    size_t bytes;
    char *own, *all; /* this rank's copy, and the address of all, which only `multimem` may use */
    struct chorale_window *windows; /* from registered memory to offsets from `all`; may be NULL */
    size_t gpu_bytes;
    void *state;                 /* the transport's */
    chorale_status start_status; /* of the latest vote; a failure ends start-up */
};

static inline uint32_t multicast_member(const struct multicast *multicast, uint32_t index)
{
    const struct partition *nodes = &multicast->job->topology.nodes;
    return partition_rank_at(nodes, nodes->group_of[multicast->job->rank], index);
}

/* Whether registered buffers may be bound. Their address then stands for all ranks of the job. */
static inline bool multicast_takes_buffers(const struct multicast *multicast)
{
    return multicast->job->settings.nvls_bytes && multicast->size == multicast->job->size;
}

/* All ranks call these two alike, and get the same answer: whether they still have multicast. If
 * not, the reason has been logged and everything released, or else start-up has failed. */

/* The memory is not zeroed. */
bool multicast_open(struct multicast *multicast, size_t bytes);

/* A barrier. If `own` is a failure, chorale_last_error() describes it. */
bool multicast_vote(struct multicast *multicast, chorale_status own);

/* For a reason that every rank sees by itself. */
void multicast_fall_back(struct multicast *multicast, const char *reason);

void multicast_close(struct multicast *multicast);

/* Bind a registration to the multicast address if that is possible, and unbind it. Both
 * are local. */
void multicast_bind(struct multicast *multicast, uint32_t key, void *address, size_t bytes);
void multicast_unbind(struct multicast *multicast, uint32_t key);

/* For the transports. A GPU that fails to write a window fails the job. */
chorale_status multicast_open_window(struct multicast *multicast, uint32_t key, uint64_t shift);
void multicast_close_window(struct multicast *multicast, uint32_t key);

#endif
