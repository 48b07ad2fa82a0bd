/* The part of memory.h for host memory that a fork alone would not copy: the large allocations,
 * which are files so that other ranks can map them, and pinned ones. */
#ifndef LIB_DEVICE_HOST_MEMORY_H
#define LIB_DEVICE_HOST_MEMORY_H

#include "lib/device/memory.h"

/* The allocation has its size. Its base may be set even on failure. */
chorale_status host_memory_map(struct allocation *allocation);

/* Detaches whole pages from the allocation's file. They keep their contents, and also what this
 * process stores meanwhile. */
chorale_status host_memory_make_private(struct allocation *allocation, char *pages, size_t bytes);

/* The steps of a fork. The parent makes a snapshot first, because it may store again before the
 * child has run. The child puts that in the allocation's place. */
void host_memory_prepare_fork(struct allocation *allocation);
void host_memory_resume_parent(struct allocation *allocation);
void host_memory_enter_child(struct allocation *allocation);

#endif
