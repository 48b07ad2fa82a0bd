/* The simulated pipeline kernel. Each step queues its next move as soon as the lanes are ready, and
 * the moves then run in the order of the queue. Only their stores over NVLink take time. */
#ifndef PERF_SIMULATION_KERNEL_H
#define PERF_SIMULATION_KERNEL_H

#include "perf/simulation/model.h"

void kernel_start(struct model_rank *rank);

/* Queues the moves that have become ready, and goes on to the next call after the last. */
void kernel_dispatch(struct model_rank *rank);

#endif
