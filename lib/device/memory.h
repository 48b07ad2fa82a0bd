/* The user's memory: what lies at an address, and the allocations made for the user. Any thread may
 * call these. */
#ifndef LIB_DEVICE_MEMORY_H
#define LIB_DEVICE_MEMORY_H

#include "lib/device/device.h"
#include "lib/interval_tree.h"

/* Anything that CUDA does not know counts as host memory. */
struct pointer_info {
    chorale_mem_kind kind;
    int device;
};

struct allocation {
    char *base;
    size_t bytes; /* rounded up */
    chorale_mem_kind kind;
    bool is_mapped;      /* by pages of its own; small allocations come from the usual allocator */
    int fd;              /* of host memory that other processes can map, or -1 */
    bool *private_pages; /* NULL unless some no longer follow the file */
    uint32_t generation; /* of the process that made it, in a line of forks */
    struct device device;
    struct interval range;
    char *snapshot; /* during a fork */
};

/* Does not load the CUDA driver: if nobody has, it can have no memory. */
chorale_status memory_locate(const void *address, struct pointer_info *pointer_info);

chorale_status memory_allocate(chorale_mem_kind kind, int device, size_t bytes, void **out);

/* Takes the allocation that starts at `base` off the list, or gives NULL. */
struct allocation *memory_unlist(void *base);
void memory_release(struct allocation *allocation);

/* Copies the record of the mapped allocation that holds all of a range. */
bool memory_find(const void *address, size_t bytes, struct allocation *allocation);

#define MEMORY_IS_PARTLY_PRIVATE \
    "it was taken back from a rank that had stopped while writing to it"

/* Keeps what other processes store from ever showing in these whole pages, which lie in one host
 * allocation that has a descriptor. */
chorale_status memory_make_private(char *pages, size_t bytes);

chorale_status memory_copy(void *to, const void *from, size_t bytes, chorale_stream stream);

/* Remembers where the host has found memory, because finding out takes a system call. Starts
 * zeroed. */
struct host_pages {
    uintptr_t known[64];
};

/* If a rank on `device` cannot use the memory, fails with words such as "pageable host memory,
 * which...". */
chorale_status memory_check(const struct device *device, const void *address, chorale_stream stream,
                            struct host_pages *pages);

#endif
