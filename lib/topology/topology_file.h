/* A machine's GPUs and NICs as text, which docs/topology.md describes. */
#ifndef LIB_TOPOLOGY_TOPOLOGY_FILE_H
#define LIB_TOPOLOGY_TOPOLOGY_FILE_H

#include <chorale.h>
#include <stdio.h>

#include "lib/topology/place.h"

#define MAX_MACHINE_DEVICES 64

struct machine {
    uint32_t count;
    struct machine_device {
        bool is_gpu;
        struct place place;
    } devices[MAX_MACHINE_DEVICES];
};

chorale_status topology_file_read(const char *path, struct machine *machine);
void topology_file_write(const struct machine *machine, FILE *file);

/* NULL if the machine has no device there. */
const struct place *machine_find(const struct machine *machine, pci_bus bus);

#endif
