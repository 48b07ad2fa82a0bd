/* The schedule of `verify`: each rank's host and node, and its partner in each round of pair tests.
 * Needs one rank in each process. */
#ifndef PERF_SWEEP_MODES_SCHEDULE_H
#define PERF_SWEEP_MODES_SCHEDULE_H

#include <stdbool.h>

struct location {
    char host[256], node[256];
};

struct schedule {
    struct location *locations; /* by rank */
    int node_count, round_count;
    int *partners; /* this rank's, by round; its own number if it has none */
};

/* Collective. */
void schedule_open(struct schedule *schedule);
void schedule_close(struct schedule *schedule);

bool schedule_same_node(const struct schedule *schedule, int a, int b);

#endif
