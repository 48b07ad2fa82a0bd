/* What this process holds. */
#ifndef TEST_SUPPORT_PROCESS_H
#define TEST_SUPPORT_PROCESS_H

#include <stddef.h>

int process_count_fds(void);
int process_count_threads(void);

/* Their names, oldest first, as far as they fit. */
void process_name_threads(char *text, size_t capacity);

#endif
