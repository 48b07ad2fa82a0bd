/* Starts a scenario as a trial of the forking driver. */
#ifndef TEST_FAULTS_LAUNCH_H
#define TEST_FAULTS_LAUNCH_H

#include "test/faults/scenario.h"
#include "test/harness/pool.h"

struct launch_options {
    bool gpu, verbose;
    int jobs; /* trials at once */
    uint64_t seed;
};

/* Waits for room in the pool first. `outcome` is as for pool_start(). */
void scenario_launch(const struct fault_case *test, const struct fault_layout *layout, int run,
                     struct launch_options options, enum outcome *outcome);

#endif
