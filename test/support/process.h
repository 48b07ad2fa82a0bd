/* The descriptors, threads and ports of the test process. */
#ifndef TEST_SUPPORT_PROCESS_H
#define TEST_SUPPORT_PROCESS_H

#include <stddef.h>

int process_count_fds(void);
int process_count_threads(void);

/* The memory that is pinned for RDMA devices, or -1 if that cannot be read. */
long process_pinned_bytes(void);

/* Lists the threads' names, oldest first, as far as they fit. */
void process_name_threads(char *text, size_t capacity);

/* Returns a socket bound to a free loopback port, or -1. Until it is closed it keeps other programs
 * off the port, but a listener with SO_REUSEADDR can bind there. */
int process_reserve_port(unsigned *port);

#endif
