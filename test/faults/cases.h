/* The tables of fault cases, and all that a file of cases includes. A GPU rank is slow to start, so
 * on GPUs most cases take fewer ranks, and only the layouts that make a difference to them. */
#ifndef TEST_FAULTS_CASES_H
#define TEST_FAULTS_CASES_H

#include "test/faults/buffers.h"
#include "test/faults/rank.h"
#include "test/faults/scripts.h"
#include "test/harness/clock.h"
#include "test/harness/random.h"

extern const struct fault_case death_cases[], startup_cases[], late_cases[], cut_cases[],
    connection_cases[], shrink_cases[], recovery_cases[], leaving_cases[], abort_cases[],
    diagnosis_cases[], resource_cases[], memory_cases[], channel_cases[], reuse_cases[],
    process_cases[], sharing_cases[], window_cases[], ml_cases[], gpu_cases[];

/* The recovery loop of docs/failures.md. It is safe even though it ignores a failure of
 * chorale_comm_lost_ranks(). */
chorale_status recover_by_hand(chorale_comm *failed, chorale_comm **comm);

#endif
