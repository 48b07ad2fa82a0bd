/* The figures of the simulated machine, and the best times that they allow. */
#ifndef PERF_SIMULATION_MACHINE_H
#define PERF_SIMULATION_MACHINE_H

#include <stdio.h>

#include "perf/simulation/cluster.h"

struct machine {
#define FIGURE(name, ...) double name;
#include "perf/simulation/machine.def"
#undef FIGURE
};

extern const struct machine reference_machine;

/* Reads "NAME=VALUE". Returns false if there is no such figure, or the value is not positive. */
bool machine_set(struct machine *machine, const char *assignment);

void machine_print(const struct machine *machine, FILE *file);

/* The time of the busiest link, when each node sends and receives the fewest bytes possible, spread
 * evenly over its NICs, and NVLink carries all traffic within a node. */
double machine_bandwidth_limit_us(const struct machine *machine, struct cluster_shape shape,
                                  enum collective collective, uint64_t bytes);

/* Of an allreduce: two hops within the node, and one for each level between nodes. */
double machine_latency_floor_us(const struct machine *machine, const struct rank_table *table);

#endif
