/* Splits of ranks that one test process drives. */
#ifndef TEST_DRIVER_SPLITS_H
#define TEST_DRIVER_SPLITS_H

#include <chorale.h>
#include <stdbool.h>

/* Replaces each communicator with a split that has yet to be used, and destroys it. Only ranks in
 * different processes make their links on first use; with `as_processes`, these seem to be. */
void replace_with_splits(chorale_comm **comms, int size, bool as_processes);

#endif
