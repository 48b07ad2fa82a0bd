/* Finds a device's place: in the user's topology file, or else by asking hwloc and NVML. */
#ifndef LIB_TOPOLOGY_LOCATE_H
#define LIB_TOPOLOGY_LOCATE_H

#include <chorale.h>

#include "lib/topology/locality.h"

/* `file` may be empty. A file that lacks the GPU is refused. */
chorale_status locate_gpu(const char *file, const char *pci_id, struct place *place);

/* Places that cannot be found give DISTANCE_UNKNOWN. An empty `from` stands for the CPUs that the
 * calling thread may run on. */
unsigned locate_distance(const char *file, const char *from, const char *to);

#endif
