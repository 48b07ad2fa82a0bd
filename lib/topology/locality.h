/* Where PCI devices sit relative to CPUs and NUMA nodes, according to hwloc. Without hwloc, or for
 * a PCI id that hwloc does not know, distances are unknown and nothing is bound. */
#ifndef LIB_TOPOLOGY_LOCALITY_H
#define LIB_TOPOLOGY_LOCALITY_H

#include "lib/topology/place.h"

/* Smaller is nearer. A value n below DISTANCE_HOST_BRIDGE means that the nth PCIe switch is common.
 * "Memory" means the NUMA node. */
enum distance {
    DISTANCE_HOST_BRIDGE = 16,
    DISTANCE_SAME_MEMORY,
    DISTANCE_UNKNOWN,
    DISTANCE_OTHER_MEMORY
};

/* Gives the device's bus, and what lies above it. */
void locality_find_place(const char *pci_id, struct place *place);

/* From the CPUs that the calling thread may run on. */
unsigned locality_distance_from_thread(const char *pci_id);

/* Binds the calling thread to the device's CPUs, within its present affinity if the two overlap. */
void locality_bind_thread(const char *pci_id);

/* Between the two calls below, new pages of the calling thread come from the device's NUMA node
 * where possible. */
struct numa_scope {
    struct hwloc_bitmap_s *nodes; /* NULL if nothing was changed */
};

struct numa_scope locality_enter_memory(const char *pci_id);
void locality_leave_memory(struct numa_scope scope);

#endif
