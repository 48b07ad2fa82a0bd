/* What a plan comes to where one access reaches all ranks, so that it needs no steps.
 *
 * Each part has an owner. The owner gets it by folding all ranks' inputs, or else from its own. It
 * spreads it to all ranks' outputs, or else keeps it in its own. */
#ifndef COLLECTIVES_PLAN_FLAT_PLAN_H
#define COLLECTIVES_PLAN_FLAT_PLAN_H

#include "collectives/plan/call.h"

/* The sizes and origins are as in a plan. All but the origins are the same on every rank. */
struct flat_plan {
    uint64_t message_bytes, part_bytes;
    uint64_t input_origin, output_origin;
    uint32_t parts, first_owner; /* part p belongs to rank first_owner + p */
    bool reduces, spreads;
};

/* Returns false if the call would neither fold nor spread whole parts for all ranks. */
bool plan_flatten(const struct plan *plan, const struct call *call, uint32_t ranks,
                  struct flat_plan *flat_plan);

#endif
