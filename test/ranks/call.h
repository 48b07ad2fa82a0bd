/* One call as a value, and how to make it. */
#ifndef TEST_RANKS_CALL_H
#define TEST_RANKS_CALL_H

#include <chorale.h>
#include <stdbool.h>

#include "test/ranks/team.h"

#define TYPES (CHORALE_FLOAT8_E5M2 + 1)

/* After the built-in operators come these two, for which call_make() creates one. */
enum { PREMUL_HOST = CHORALE_BXOR + 1, PREMUL_DEVICE, OPS };

enum call_kind {
    ALLREDUCE,
    ALLGATHER,
    RING, /* short for a group that receives from the rank before and sends to the one after */
    REDUCE,
    REDUCE_SCATTER,
    BROADCAST,
    GATHER,
    SCATTER,
    ALLTOALL,
    BARRIER,
    REDUCE_SCATTERV,
    ALLGATHERV,
    ALLTOALLV,
    SEND,
    RECV,
    GROUP_BEGIN,
    GROUP_END
};

/* Every rank makes the kinds below these with the same arguments, so a case can loop over them. */
#define BASIC_KINDS (RING + 1)
#define SYMMETRIC_KINDS (ALLTOALLV + 1)

struct call {
    enum call_kind kind;
    chorale_type type;
    chorale_op op;
    int peer;         /* or root */
    size_t count;     /* where parts are listed, it picks their counts, and is the largest */
    int comm, stream; /* indices into the team's and the device's */
    int stagger; /* if not 0: alignments differ, listed parts lie apart, unused buffers are NULL */
    bool in_place;  /* no effect on sends and receives */
    bool edges;     /* a reduction's inputs include NaNs, infinities, subnormals and extremes */
    bool chained;   /* an allreduce whose input is the output of the allreduce before it */
    double delay_s; /* this rank sleeps first */
};

struct kind_traits {
    const char *name;
    bool reduces, has_root, is_listed;
    bool input_by_rank, output_by_rank; /* the buffer has a part for each */
};

extern const struct kind_traits kind_traits[GROUP_END + 1];

static inline bool op_suits(chorale_op op, chorale_type type)
{
    return op < CHORALE_BAND || op > CHORALE_BXOR || type <= CHORALE_UINT64;
}

/* The call with about `count` elements in its larger buffer, instead of in each part. */
struct call call_shared_out(struct call call, const struct team *team);

/* The scalars for PREMUL_DEVICE. */
void calls_open(struct device *device);
void calls_close(struct device *device);

chorale_status call_make(const struct call *call, const struct team *team, const void *input,
                         void *output);

/* Valid until the next description. */
const char *call_describe(const struct call *call);

#endif
