/* The cost model's estimate of a plan's time, or that of a group's transfers.
 *
 * A call takes a start, a latency for each hop, and the time of whichever is slowest at its bytes:
 * the workers, the device's memory, a link, or a link that a PCIe group shares. The figures are in
 * lib/topology/figures.h. The model knows no collective, and reads everything from the plan. */
#ifndef COLLECTIVES_EXEC_COST_H
#define COLLECTIVES_EXEC_COST_H

#include "collectives/algorithms/planner.h"
#include "collectives/exec/inbox_layout.h"
#include "collectives/plan/flat_plan.h"

/* The bytes that each PCIe group sends, and that it receives. Starts zeroed. */
struct group_traffic {
    double bytes[MAX_GROUP_LEVELS][MAX_GROUPED_RANKS][2];
};

/* For one rank, whose entries are in `table`. Adds what it sends to `traffic`. */
double cost_of_plan_us(const struct inbox_layout *layout, const struct rank_table *table,
                       const struct plan *plan, const struct call *call,
                       struct group_traffic *traffic);

/* For the multicast kernel. */
double cost_of_flat_plan_us(const struct inbox_layout *layout, const struct flat_plan *plan);

double cost_of_group_traffic_us(const struct inbox_layout *layout,
                                const struct group_traffic *traffic);

double cost_of_transfers_us(const struct inbox_layout *layout, uint32_t rank,
                            const struct transfer *transfers, uint32_t count,
                            bool (*is_send)(const struct transfer *));

#endif
