/* Supervisor scripts that several files of cases share. Each begins when all ranks have called
 * rank_notify(). */
#ifndef TEST_FAULTS_SCRIPTS_H
#define TEST_FAULTS_SCRIPTS_H

#include "test/harness/supervisor.h"

/* Kills the case's victims after a random delay. */
void kill_victims(void);

/* Stops rank 1, and notifies the ranks. */
void stop_rank_1(void);

/* The same, and then wakes rank 1 at the other ranks' next rank_notify(). */
void stop_rank_1_between_notifications(void);

#endif
