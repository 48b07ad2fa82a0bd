/* Makes memory and threads run out. The unit tests are linked so that these stand between the
 * library and malloc, mmap, pthread_create and their kin. */
#ifndef TEST_SUPPORT_FAMINE_H
#define TEST_SUPPORT_FAMINE_H

#include <stdbool.h>

/* After `supply` more, the next `refusals` requests fail. */
void famine_begin(long supply, long refusals);

/* Returns whether any was refused. */
bool famine_end(void);

/* Blocks and mappings that have been given, less those given back. */
long famine_count_live(void);

#endif
