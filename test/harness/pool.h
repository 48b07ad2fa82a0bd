/* The driver for cases that fork their own ranks, and so can kill and stop them. It runs trials
 * side by side, each under a supervisor in a process group of its own. */
#ifndef TEST_HARNESS_POOL_H
#define TEST_HARNESS_POOL_H

#include "test/harness/trial.h"

#define MAX_JOBS 64

/* Waits until fewer than `jobs` trials are running, and starts the next. Its outcome is stored when
 * it has ended, unless `outcome` is NULL. */
void pool_start(const struct trial *next, int jobs, enum outcome *outcome);

/* Waits until at most `running` trials are left, and returns how many have failed so far. */
int pool_drain(int running);

/* Prints the seeds of the first trials that failed, one to a line. */
void pool_print_failed_seeds(void);

#endif
