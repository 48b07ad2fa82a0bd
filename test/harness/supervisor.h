/* The supervisor's side of a trial. Every wait here ends the trial once a rank has failed or the
 * time is up. The supervisor makes no CUDA call and starts no thread, so it can fork. */
#ifndef TEST_HARNESS_SUPERVISOR_H
#define TEST_HARNESS_SUPERVISOR_H

#include "test/harness/trial.h"

/* Runs `trial` in this process, prints its result, and exits with its outcome as the status. */
_Noreturn void supervisor_run(void);

/* Wait for the next rank_notify() of each live rank. */
void supervisor_await_ranks(void);
void supervisor_await_ranks_except(int absent);

/* Ends one rank_await_supervisor() in each rank. */
void supervisor_notify(void);

void supervisor_sleep(double seconds);

/* Waits until these ranks have been asleep for `quiet_s`, which shows that they are in a wait. */
void supervisor_await_blocked(unsigned ranks, double quiet_s);

/* These set `fault_s`, and return when the ranks have died or stopped. */
void supervisor_kill(unsigned ranks);
void supervisor_stop(int rank);

void supervisor_wake(int rank);

/* Lets the rank end with any status. Call it before the fault. */
void supervisor_allow_end(int rank);

/* Returns the status from waitpid(). */
int supervisor_await_end(int rank);

/* The rank's stderr so far, or its end if it is long. Valid until the next call. A rank may ask for
 * its own, or for that of a lower rank. */
char *stderr_of(int rank);

#endif
