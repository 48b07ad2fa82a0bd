/* Random calls under random delays, refusals, stops and kills, with a recovery after each failure.
 * Each trial follows from its seed alone, so `--soak 1 --jobs 1 --seed N` with the same layouts
 * repeats its choices, though not its timing. */
#ifndef TEST_FAULTS_SOAK_H
#define TEST_FAULTS_SOAK_H

#include "test/faults/launch.h"

/* Runs trials on the layouts, which end with NULL, and prints what they did. */
void soak(const struct fault_layout *const *layouts, int seconds, struct launch_options options);

#endif
