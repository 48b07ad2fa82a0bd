/* Chooses the algorithm for a call. */
#ifndef COLLECTIVES_ALGORITHMS_SELECT_H
#define COLLECTIVES_ALGORITHMS_SELECT_H

#include "collectives/algorithms/algorithms.h"

void plan_call(const struct planner *planner, const struct call *call, struct plan *plan);

/* Whether the call may treat all ranks as one node. */
bool plan_can_be_flat(const struct planner *planner, const struct call *call);

#endif
