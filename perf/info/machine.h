/* chorale-info's view of the machine: its GPUs and NICs, and the paths between them. */
#ifndef PERF_INFO_MACHINE_H
#define PERF_INFO_MACHINE_H

#include "lib/topology/topology_file.h"

/* The visible GPUs, and the RDMA devices. */
chorale_status machine_discover(struct machine *machine);

void machine_draw(const struct machine *machine);

chorale_status machine_save(const struct machine *machine, const char *path);

#endif
