/* The groups of a node's GPU ranks that share a link to the others: below a PCIe switch, a host
 * bridge or a socket. A kind of group counts only if all have one size and hold consecutive ranks.
 */
#ifndef LIB_TOPOLOGY_PCIE_GROUPS_H
#define LIB_TOPOLOGY_PCIE_GROUPS_H

#include "lib/topology/topology.h"

#define MAX_GROUP_LEVELS 3
#define MAX_GROUPED_RANKS 32

struct pcie_groups {
    uint32_t levels;
    uint32_t sizes[MAX_GROUP_LEVELS]; /* in ranks, the innermost first; each divides the next */
};

/* A job of several nodes has none. */
struct pcie_groups pcie_groups_find(const struct topology *topology);

#endif
