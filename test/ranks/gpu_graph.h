/* Capturing a team's calls in a CUDA graph. */
#ifndef TEST_RANKS_GPU_GRAPH_H
#define TEST_RANKS_GPU_GRAPH_H

#include "test/harness/gpu_device.h"
#include "test/ranks/team.h"

struct graph {
    cudaGraph_t nodes;
    cudaGraphExec_t runnable;
};

/* These capture the first stream. */
struct graph graph_begin(const struct team *team);
void graph_end(const struct team *team, struct graph *graph);

/* Collective: after a failure, a replay holds its stream until the ranks disconnect. */
void graph_destroy(struct team *team, struct graph graph);

#endif
