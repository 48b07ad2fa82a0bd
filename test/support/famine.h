/* Injects allocation failures. The unit tests are linked with --wrap, so that the library's calls
 * of malloc, mmap, pthread_create and the like come here. */
#ifndef TEST_SUPPORT_FAMINE_H
#define TEST_SUPPORT_FAMINE_H

#include <stdbool.h>

/* Lets `successes` more requests through, and fails the next `failures`. */
void famine_begin(long successes, long failures);

/* Stops injecting. Returns whether any request failed. */
bool famine_end(void);

/* The number of blocks and mappings that have not been freed. */
long famine_count_live(void);

#endif
