/* A collective call's arguments, and the properties of each collective. */
#ifndef COLLECTIVES_PLAN_CALL_H
#define COLLECTIVES_PLAN_CALL_H

#include <chorale.h>

#include "collectives/plan/compound.h"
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
    GATHERV,
    SCATTERV,
    SCAN,
    EXSCAN,
    SEND_RECV /* not a collective; it comes after them */
};

/* What a buffer holds: nothing, `count` elements, or a part for each rank. */
enum buffer_shape { HOLDS_NOTHING, HOLDS_ONE, HOLDS_ALL };

enum root_role { HAS_NO_ROOT, ROOT_SENDS, ROOT_RECEIVES };

/* Whose inputs a rank's result combines: all ranks', those up to its own, or those before it. */
enum prefix { PREFIX_NONE, PREFIX_INCLUSIVE, PREFIX_EXCLUSIVE };

struct collective_traits {
    const char *name;
    enum buffer_shape input, output;
    enum root_role root; /* only a sending root has an input, and only a receiving one an output */
    bool reduces;
    /* For a variable-count collective, its arrays of one extent for each rank: 1, or 2 if the
     * output has its own. Otherwise 0, and the parts are even. */
    uint8_t extent_arrays;
    uint8_t prefix; /* enum prefix */
};

extern const struct collective_traits collective_traits[SEND_RECV];

/* Whether a rank may finish without having heard from every other. */
static inline bool collective_is_one_way(enum collective collective)
{
    return collective_traits[collective].root || collective_traits[collective].prefix;
}

/* An operator from chorale_op_create(). */
struct op_function {
    chorale_op_function *combine;
    void *context;
};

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
    chorale_op op; /* built in, or one of those in lib/names.h */
    uint32_t root;
    const void *input;
    void *output;
    uint64_t count;
    chorale_stream stream;
    struct extent *extents; /* variable-count only */
    struct bounce *bounce;  /* NULL unless a buffer cannot be used as it is */
    /* NULL unless the call is compound, or a stage of one. In the first case the other fields are
     * those of a plain collective among its stages, without the buffers. */
    struct compound *compound;
    union {
        struct scale scale;
        struct op_function function; /* if `function_bytes` is not 0 */
    };
    uint16_t function_bytes; /* of the elements that the function takes */
    bool is_refused;         /* failed its argument checks: it only takes a sequence number */
    uint8_t form;            /* enum plan_form. The cost model sets this and the next two */
    bool as_packets;         /* if it fits them */
    uint8_t multicast;       /* enum multicast_use */
    bool is_transformed;     /* see transform.h */
};

/* Frees the extents, the bounce and the compound, which are from malloc. */
void call_release(const struct call *call);

/* This rank's factor, which is zeros unless the call is a pre-multiplied sum. */
static inline struct scale call_scale(const struct call *call)
{
    struct scale none = {0, NULL};
    return call->function_bytes ? none : call->scale;
}

/* The size of the input buffer, for a call with even parts. */
uint64_t call_input_bytes(const struct call *call, uint32_t ranks);

/* The most sources or sinks that one move can have, unless they are the ranks of a larger node. */
#define MAX_FAN 32

/* The most GPU ranks that can map each other's memory. */
#define MAX_GPU_RANKS 72

#endif
