/* The arguments of a compound call, which is one of chorale_ml.h. It runs as a few stages, each a
 * plain collective or work on the rank's own data. Kernels take this struct by value. */
#ifndef COLLECTIVES_PLAN_COMPOUND_H
#define COLLECTIVES_PLAN_COMPOUND_H

#include <chorale/device/detail/semaphore.h>
#include <chorale_ml.h>

#include "collectives/plan/plan.h"

enum compound_kind {
    COMPOUND_NONE,
    COMPOUND_TO_FLOAT32,
    COMPOUND_RMS_NORM,
    COMPOUND_DYNAMIC,
    COMPOUND_DISPATCH,
    COMPOUND_COMBINE
};

/* So that the number of any row fits 32 bits, times `top_k`. */
#define MAX_ROWS_TIMES_TOP_K INT32_MAX

/* Fields that a kind does not use are 0. */
struct compound {
    uint8_t kind, type, element_bytes; /* the last two are of `send` */
    bool adds;                         /* the result to `recv` */
    uint32_t rank, size;
    uint32_t experts, top_k;
    float epsilon;
    uint64_t width;
    uint64_t rows;     /* of `send`, or else the tokens. Those of a sum are its elements */
    uint64_t capacity; /* the rows that the rank can receive */

    /* The user's buffers, or their bounce buffers. */
    char *send, *recv, *residual, *weights;
    int32_t *token_experts, *row_experts;
    uint64_t *send_counts, *recv_counts;

    /* In the executor's scratch memory, as are a dispatch's `send_counts`. */
    struct extent *extents; /* of the rows, by rank: those sent, and then those received */
    struct extent *expert_extents;
    uint32_t *sent_rows;   /* for each row of the message, the row of `send` that it is */
    int32_t *sent_experts; /* by receiver and row */
    uint32_t *places;      /* by entry of `token_experts`, its row among those from its rank */
    char *received;        /* the results that a combine weighs, or a widened `send` */
};

/* Where a sum that has been widened first has its result, in place. */
CHORALE_INLINE char *compound_widened_result(const struct compound *call)
{
    const uint64_t first = call->rows > call->capacity ? call->rank * call->capacity : 0;
    return call->received + first * sizeof(float);
}

/* Data that a call finds unfit when it runs. */
enum bad_data_kind { DATA_IS_GOOD, BAD_EXPERT, TOO_MANY_SENT, TOO_MANY_RECEIVED, BAD_OWN_ROWS };

struct bad_data {
    uint64_t kind;
    uint64_t value, limit;
    uint64_t token; /* of a bad expert */
};

#endif
