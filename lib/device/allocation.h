/* The records that memory.c shares with its host and GPU parts. */
#ifndef LIB_DEVICE_ALLOCATION_H
#define LIB_DEVICE_ALLOCATION_H

#include "lib/device/device.h"
#include "lib/interval_tree.h"

/* The kind of memory at an address. Anything that CUDA does not know counts as host memory. */
struct pointer_info {
    chorale_mem_kind kind;
    int device;
};

/* One block from chorale_mem_alloc(). */
struct allocation {
    char *base;
    size_t bytes; /* rounded up */
    chorale_mem_kind kind;
    bool is_mapped;      /* has pages of its own; small blocks come from the usual allocator */
    int fd;              /* the memfd behind host memory that other processes can map, or -1 */
    bool *private_pages; /* by page: detached from the memfd. NULL if no page is */
    uint32_t generation; /* the fork_generation of the process that allocated the block */
    struct device device;
    struct interval range;

    bool is_forking; /* the latest fork had to copy the block */
    char *snapshot;  /* that copy, or NULL if there was no room */
};

#endif
