/* Collective calls, and the algorithms that turn them into plans. */
#ifndef COLLECTIVES_PLAN_CALL_H
#define COLLECTIVES_PLAN_CALL_H

#include <chorale.h>

#include "collectives/plan/roster.h"

enum collective { ALLREDUCE, ALLGATHER, SEND_RECV };

struct call {
    enum collective collective;
    chorale_type type;
    chorale_op op;
    const void *input;
    void *output;
    uint64_t count;
    chorale_stream stream;
    struct extent *extents; /* NULL, or from malloc; whoever is done with the call frees it */
};

/* A step has at most this many legs on one side, except across the ranks of a CPU node. */
#define MAX_FAN 32

struct planner {
    struct roster roster;
    uint64_t one_shot_bytes;
};

void plan_call(const struct planner *planner, const struct call *call, struct plan *plan);

/* The algorithms. */
void plan_allreduce(const struct planner *planner, const struct call *call, struct plan *plan);
void plan_allgather(const struct planner *planner, const struct call *call, struct plan *plan);

/* Leaves out a step that would do nothing. */
void plan_add_step(struct plan *plan, const struct step *step);

#endif
