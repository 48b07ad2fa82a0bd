/* What a case does in the supervisor. Every wait here ends the trial once a rank has failed or the
 * time is up. The supervisor makes no CUDA call and starts no thread, so it can fork. */
#ifndef TEST_FAULTS_SUPERVISOR_H
#define TEST_FAULTS_SUPERVISOR_H

#include "test/faults/trial.h"

/* These run the trial, or end it early. They reap the ranks, print the result, and exit with the
 * outcome. */
_Noreturn void supervisor_run(void);
_Noreturn void supervisor_conclude(void);

void trial_name(const struct trial *which, char *name, size_t capacity);

/* The other ends of rank_cue() and rank_await_signal(). It awaits a cue from each live rank. */
void supervisor_await_cue(void);
void supervisor_await_cue_of_all_but(int absent);
void supervisor_signal(void);

void supervisor_sleep(double seconds);

/* Waits until these ranks have been asleep for a while, which shows that they are inside a wait. */
void supervisor_await_blocked(unsigned ranks);

/* These return when the ranks have died or stopped, and note when the fault began. */
void supervisor_kill(unsigned ranks);
void supervisor_stop(int rank);
void supervisor_wake(int rank);

/* Lets the rank end with any status. Call it before the fault. */
void supervisor_allow_end(int rank);

/* Returns the status from waitpid(). */
int supervisor_await_end(int rank);

/* The rank's stderr so far, or its end if it is long. Valid until the next call. Ranks may ask. */
char *stderr_of(int rank);

/* A whole script: after a cue and a random moment, kills the case's victims. */
void kill_victims_on_cue(void);

/* Another: after a cue, stops rank 1 and signals, and wakes it at the others' next cue. */
void stop_rank_1_for_a_cue(void);

#endif
