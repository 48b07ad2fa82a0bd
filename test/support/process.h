/* What this process holds. */
#ifndef TEST_SUPPORT_PROCESS_H
#define TEST_SUPPORT_PROCESS_H

#include <stddef.h>

int process_count_fds(void);
int process_count_threads(void);

/* Their names, oldest first, as far as they fit. */
void process_name_threads(char *text, size_t capacity);

/* Returns a socket on loopback, or -1. Until it is closed it keeps other programs off the port, but
 * lets a listener have it. */
int process_reserve_port(unsigned *port);

#endif
