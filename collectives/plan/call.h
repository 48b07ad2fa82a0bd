/* Collective calls, and the algorithms that turn them into plans. */
#ifndef COLLECTIVES_PLAN_CALL_H
#define COLLECTIVES_PLAN_CALL_H

#include <chorale.h>

#include "collectives/plan/rank_table.h"

enum collective {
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
    SEND_RECV /* not a collective; it comes after them */
};

/* What a buffer holds: nothing, `count` elements, or a part for each rank. */
enum buffer_shape { HOLDS_NOTHING, HOLDS_ONE, HOLDS_ALL };

enum root_role { HAS_NO_ROOT, ROOT_SENDS, ROOT_RECEIVES };

struct collective_traits {
    const char *name;
    enum buffer_shape input, output;
    enum root_role root; /* only the root has the buffer that it gives from, or takes into */
    bool reduces;
    uint8_t lists; /* of extents, each with one for every rank; a second is the output's */
};

extern const struct collective_traits collective_traits[SEND_RECV];

/* This rank's factor in a pre-multiplied sum. */
struct scale {
    uint64_t bits;
    const void *address; /* if not NULL, the bits are read from here when the call runs */
};

/* Fields that a collective has no use for are 0. */
struct call {
    enum collective collective;
    chorale_type type;
    chorale_op op; /* built in, or OP_PREMUL_SUM */
    uint32_t root;
    const void *input;
    void *output;
    uint64_t count;
    chorale_stream stream;
    struct extent *extents; /* from malloc; whoever is done with the call frees it */
    struct scale scale;
    bool is_refused;   /* it only uses up its number, and the rest means nothing */
    bool copies_input; /* first, because the output overlaps it */
};

/* Of a call with even parts. */
uint64_t call_input_bytes(const struct call *call, uint32_t ranks);

/* A step has at most this many legs on one side, except across the ranks of a CPU node. */
#define MAX_FAN 32

#endif
