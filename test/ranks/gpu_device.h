#ifndef TEST_RANKS_GPU_DEVICE_H
#define TEST_RANKS_GPU_DEVICE_H

#include <cuda_runtime_api.h>
#include <stdbool.h>

#include "test/ranks/team.h"

/* A CUDA error fails the case but not the process, so that the ranks release their kernels. */
bool expect_cuda(cudaError_t error, const char *what);
#define EXPECT_CUDA(call) expect_cuda(call, #call)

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
