/* Runs trials side by side, each under a supervisor in a process group of its own. */
#ifndef TEST_FAULTS_POOL_H
#define TEST_FAULTS_POOL_H

#include "test/faults/trial.h"

#define MOST_JOBS 64

/* Waits until fewer than `jobs` are running, and starts the trial. Its outcome is stored when it
 * has ended, unless `outcome` is NULL. */
void pool_start(const struct trial *next, int jobs, enum outcome *outcome);

/* Waits until at most so many are running, and returns how many have failed so far. */
int pool_drain(int running);

/* Prints the seeds of the first trials that failed, one to a line. */
void pool_print_failed_seeds(void);

#endif
