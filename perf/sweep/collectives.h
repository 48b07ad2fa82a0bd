/* The collectives that can be measured, and the description of one call. A collective is an entry
 * in the table of collectives.c, and a case in each contender that supports it. */
#ifndef PERF_SWEEP_COLLECTIVES_H
#define PERF_SWEEP_COLLECTIVES_H

#include <chorale.h>
#include <stdbool.h>

#define ORIGIN_REDUCED (-1) /* all ranks' parts, combined */
#define ORIGIN_NONE (-2)    /* not written on this rank */

enum collective_id {
    ALLREDUCE,
    REDUCE,
    REDUCE_SCATTER,
    REDUCE_SCATTERV,
    ALLGATHER,
    ALLGATHERV,
    BROADCAST,
    GATHER,
    SCATTER,
    ALLTOALL,
    ALLTOALLV,
    BARRIER,
    SENDRECV, /* a shift around the ring */
    SEND,     /* the same from the even ranks only */
    COLLECTIVE_COUNT
};

/* One call on one rank. A buffer holds one part, or one for each rank. Parts have `count` elements,
 * or that many on average where they are uneven. */
struct call {
    const struct collective *collective;
    int local, rank; /* the rank's index in this process, and in the job */
    void *send, *recv;
    size_t shift_bytes; /* from the start of the buffers */
    size_t count;
    const size_t *counts, *offsets; /* of the parts of a buffer that has one for each rank */
    chorale_type type;
    int op;   /* a chorale_op, or OP_MULSUM */
    int root; /* or -1 */
    bool in_place;
    bool is_checked; /* a checked call is not timed */
    bool is_paired;  /* the ring is just this rank and `partner` */
    int partner;
    chorale_stream stream;
};

/* Names a part of some rank's input. */
struct origin {
    int rank, part;
};

struct collective {
    enum collective_id id;
    const char *name;
    bool reduces, has_root, is_uneven;
    bool send_part_per_rank, recv_part_per_rank;
    bool only_root_receives;
};

extern const struct collective collectives[COLLECTIVE_COUNT];

static inline bool collective_has_in_place(const struct collective *collective)
{
    return collective->id < BARRIER;
}

/* Bus bandwidth over algorithm bandwidth. */
double collective_bus_factor(const struct collective *collective, int ranks);

/* Where a part of this rank's output comes from. */
struct origin call_origin(const struct call *call, int part);

/* For SENDRECV and SEND: the rank to which this one sends, or from which it receives, or -1. */
int call_peer(const struct call *call, bool sends);

/* The rank that is `distance` places further round the ring. */
int call_neighbour(const struct call *call, int distance);

#endif
