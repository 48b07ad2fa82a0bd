/* A collective call's arguments, and the properties of each collective. */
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
    enum root_role root; /* only a sending root has an input, and only a receiving one an output */
    bool reduces;
    /* For a variable-count collective, its arrays of one extent for each rank: 1, or 2 if the
     * output has its own. Otherwise 0, and the parts are even. */
    uint8_t extent_arrays;
};

extern const struct collective_traits collective_traits[SEND_RECV];

/* This rank's factor in a pre-multiplied sum. */
struct scale {
    uint64_t bits;
    const void *address; /* if not NULL, the bits are read from here when the call runs */
};

/* Which of a collective's algorithms a call takes. They all give the same bits. */
enum plan_form {
    FORM_BY_SIZE,  /* one of the next two, by the planner's `one_shot_bytes` */
    FORM_ONE_SHOT, /* the message is not shared out among owners, which saves a hop */
    FORM_SPLIT,
    FORM_BY_GROUPS, /* see collectives/algorithms/groups.c */
    PLAN_FORMS
};

/* What an NVLink switch does in a call. Only sums can change bits. */
enum multicast_use { MULTICAST_NONE, MULTICAST_COPIES, MULTICAST_SUMS };

/* Fields that a collective does not use are 0. */
struct call {
    enum collective collective;
    chorale_type type;
    chorale_op op; /* built in, or OP_PREMUL_SUM */
    uint32_t root;
    const void *input;
    void *output;
    uint64_t count;
    chorale_stream stream;
    struct extent *extents; /* variable-count only; from malloc, and freed with the call */
    struct scale scale;
    bool is_refused;   /* failed its argument checks: it only takes a sequence number */
    uint8_t form;      /* enum plan_form. The cost model sets this and the next two */
    bool as_packets;   /* if it fits them */
    uint8_t multicast; /* enum multicast_use */
    bool copies_input; /* the output overlaps the input, which is copied first */
};

/* The size of the input buffer, for a call with even parts. */
uint64_t call_input_bytes(const struct call *call, uint32_t ranks);

/* The most sources or sinks that one move can have, unless they are the ranks of a larger node. */
#define MAX_FAN 32

/* The most GPU ranks that can map each other's memory. */
#define MAX_GPU_RANKS 72

#endif
