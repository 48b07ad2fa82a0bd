/* Where the ranks are, and who meets whom in each round of pairs. One rank to a process. */
#ifndef PERF_SWEEP_MODES_SCHEDULE_H
#define PERF_SWEEP_MODES_SCHEDULE_H

#include <stdbool.h>

struct place {
    char host[256], node[256];
};

struct schedule {
    struct place *places; /* by rank */
    int node_count, round_count;
    int *partners; /* this rank's, by round; itself where it sits out */
};

/* Collective. */
void schedule_open(struct schedule *schedule);
void schedule_close(struct schedule *schedule);

bool schedule_same_node(const struct schedule *schedule, int a, int b);

#endif
