#include "test/ranks/gpu_graph.h"

/* The global mode is the strictest: an unsafe call from a library thread spoils the capture too. */
struct graph graph_begin(const struct team *team)
{
    EXPECT_CUDA(cudaStreamBeginCapture(team->device->streams[0], cudaStreamCaptureModeGlobal));
    return (struct graph){0};
}

void graph_end(const struct team *team, struct graph *graph)
{
    if (EXPECT_CUDA(cudaStreamEndCapture(team->device->streams[0], &graph->nodes)))
        EXPECT_CUDA(cudaGraphInstantiateWithFlags(&graph->runnable, graph->nodes, 0));
}

void graph_destroy(struct team *team, struct graph graph)
{
    if (!team_is_ok(team))
        team_disconnect(team);
    if (graph.runnable)
        EXPECT_CUDA(cudaGraphExecDestroy(graph.runnable));
    if (graph.nodes)
        EXPECT_CUDA(cudaGraphDestroy(graph.nodes));
}
