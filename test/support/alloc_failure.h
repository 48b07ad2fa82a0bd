/* Injects allocation failures. The unit tests are linked with --wrap, so that the library's calls
 * of malloc, mmap, pthread_create and the like come here. */
#ifndef TEST_SUPPORT_ALLOC_FAILURE_H
#define TEST_SUPPORT_ALLOC_FAILURE_H

#include <stdbool.h>

/* Lets `successes` more requests through, and fails the next `failures`. */
void alloc_failure_begin(long successes, long failures);

/* Stops injecting. Returns whether any request failed. */
bool alloc_failure_end(void);

/* The number of blocks and mappings that have not been freed. */
long alloc_failure_count_live(void);

#endif
