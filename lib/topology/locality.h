/* Where PCI devices sit among the CPUs and memories, as hwloc sees it. Without hwloc, or for an id
 * that it does not know, nothing is known and nothing is bound. */
#ifndef LIB_TOPOLOGY_LOCALITY_H
#define LIB_TOPOLOGY_LOCALITY_H

/* Less is nearer. Below the first, two devices meet in a PCI switch so many steps up. */
enum distance {
    DISTANCE_HOST_BRIDGE = 16,
    DISTANCE_SAME_MEMORY,
    DISTANCE_UNKNOWN,
    DISTANCE_OTHER_MEMORY
};

/* An empty `from` stands for the CPUs that the calling thread may run on. */
unsigned locality_distance(const char *from, const char *to);

/* Moves the calling thread to the device's CPUs; to those that it has already, if there are any. */
void locality_bind_thread(const char *pci_id);

/* Between these two, the pages that the calling thread is given lie near the device if they can. */
struct numa_scope {
    struct hwloc_bitmap_s *nodes; /* NULL if nothing was changed */
};

struct numa_scope locality_enter_memory(const char *pci_id);
void locality_leave_memory(struct numa_scope visit);

#endif
