#include "perf/simulation/machine.h"
#include "lib/topology/figures.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const struct machine reference_machine = {
#define FIGURE(name, value, meaning) .name = (value),
#include "perf/simulation/machine.def"
#undef FIGURE
};

static bool set_figure(const char *name, const char *assignment, double *figure)
{
    size_t length = strlen(name);
    if (strncmp(assignment, name, length) != 0 || assignment[length] != '=')
        return false;
    char *end;
    *figure = strtod(assignment + length + 1, &end);
    return !*end && isfinite(*figure) && *figure > 0;
}

bool machine_set(struct machine *machine, const char *assignment)
{
    bool is_set = false;
#define FIGURE(name, ...) is_set |= set_figure(#name, assignment, &machine->name);
#include "perf/simulation/machine.def"
#undef FIGURE
    return is_set;
}

void machine_print(const struct machine *machine, FILE *file)
{
#define FIGURE(name, value, meaning) \
    fprintf(file, "  %-16s %5g  %s\n", #name, machine->name, meaning);
#include "perf/simulation/machine.def"
#undef FIGURE
}

double machine_bandwidth_limit_us(const struct machine *machine, struct cluster_shape shape,
                                  enum collective collective, uint64_t bytes)
{
    double nodes = shape.nodes, node_ranks = shape.node_ranks;
    double nvlink_share = (node_ranks - 1) / node_ranks, nic_share = (nodes - 1) / nodes;
    if (collective == ALLTOALL)
        nvlink_share /= nodes;
    else
        nic_share /= node_ranks;
    double ns_per_byte = fmax(nvlink_share / machine->nvlink_gb_s, nic_share / machine->nic_gb_s);
    return (collective == ALLREDUCE ? 2 : 1) * (double)bytes * ns_per_byte / 1e3;
}

double machine_latency_floor_us(const struct machine *machine, const struct rank_table *table)
{
    return table->joins_nodes * 2 * machine->nvlink_hop_us +
           (table->level_count - table->joins_nodes) * machine->network_hop_us;
}
