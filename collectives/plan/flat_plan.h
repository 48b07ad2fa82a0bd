/* A plan without steps, for multicast, where one load or store reaches all ranks.
 *
 * Each part has an owner. The owner reduces the part from all ranks' inputs if `reduces` is set,
 * and otherwise takes it from its own input. It stores the part to all ranks' outputs if `spreads`
 * is set, and otherwise to its own output. */
#ifndef COLLECTIVES_PLAN_FLAT_PLAN_H
#define COLLECTIVES_PLAN_FLAT_PLAN_H

#include "collectives/plan/call.h"

/* The sizes and origins are as in a plan. All but the origins are the same on every rank. */
struct flat_plan {
    uint64_t message_bytes, part_bytes;
    uint64_t input_origin, output_origin;
    uint32_t parts, first_owner; /* part p belongs to rank first_owner + p */
    bool reduces, broadcasts;
};

/* Returns false if the call has no such form. */
bool plan_flatten(const struct plan *plan, const struct call *call, uint32_t ranks,
                  struct flat_plan *flat);

#endif
