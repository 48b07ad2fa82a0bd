/* The part of memory.h for host memory that a fork alone would not copy: pinned allocations, and
 * large ones, which are memfds so that other ranks can map them. */
#ifndef LIB_DEVICE_HOST_MEMORY_H
#define LIB_DEVICE_HOST_MEMORY_H

#include "lib/device/allocation.h"

/* The caller fills in the size. The base may be set even on failure. */
chorale_status host_memory_map(struct allocation *allocation);

/* Detaches whole pages from the allocation's memfd. They keep their contents, including what this
 * process stores meanwhile. */
chorale_status host_memory_make_private(struct allocation *allocation, char *pages, size_t bytes);

/* The fork handlers. The parent takes a snapshot before the fork, because it may store again before
 * the child has run. The child moves the snapshot to the allocation's address. */
void host_memory_prepare_fork(struct allocation *allocation);
void host_memory_resume_parent(struct allocation *allocation);
void host_memory_enter_child(struct allocation *allocation);

#endif
