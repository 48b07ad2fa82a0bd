#include "lib/topology/pcie_groups.h"

/* The size of the groups within which no path is longer than `longest`, or 0 if they are uneven. */
static uint32_t group_size(const struct topology *topology, enum path_kind longest)
{
    uint32_t ranks = topology->nodes.size, size = 1;
    while (size < ranks && topology_path(topology, 0, size).kind <= longest)
        size++;
    for (uint32_t a = 0; a < ranks; a++)
        for (uint32_t b = 0; b < a; b++)
            if ((topology_path(topology, a, b).kind <= longest) != (a / size == b / size))
                return 0;
    return ranks % size ? 0 : size;
}

struct pcie_groups pcie_groups_find(const struct topology *topology)
{
    struct pcie_groups groups = {0};
    uint32_t ranks = topology->nodes.size, inner = 1;
    if (!topology->places || topology->nodes.count > 1 || ranks > MAX_GROUPED_RANKS)
        return groups;
    for (enum path_kind longest = PATH_PCIE_SWITCH; longest < PATH_SOCKETS && inner < ranks;
         longest++) {
        uint32_t size = group_size(topology, longest);
        if (size <= inner || size % inner)
            continue;
        inner = size;
        if (size < ranks)
            groups.sizes[groups.levels++] = size;
    }
    return groups;
}
