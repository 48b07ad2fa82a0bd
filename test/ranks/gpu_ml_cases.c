/* The calls of chorale_ml.h in graphs, and on pageable memory. */
#include "test/ranks/gpu_graph.h"
#include "test/ranks/ml_cases.h"

/* Another seed gives other counts and experts, in the same places. */
static void replay_with_new_data(struct team *team, struct ml_call call,
                                 const struct device *device, char *memory)
{
    struct graph graph = graph_begin(team);
    EXPECT_OK(ml_launch(&call, ml_rank_of(team), memory, team->comms[0], team->device->streams[0]));
    graph_end(team, &graph);
    for (int replay = 0; replay < 2 && ml_load(team, &call, device, memory);
         replay++, call.seed++) {
        EXPECT_CUDA(cudaGraphLaunch(graph.runnable, team->device->streams[0]));
        if (!ml_check(team, &call, device, memory))
            break;
    }
    graph_destroy(team, graph);
}

static void graph_of_a_compound_call_reads_its_data_at_each_replay(struct team *team)
{
    for (int i = 0; i < 2 * ML_KINDS && team_is_ok(team); i++)
        if (ml_can_run(team, i / 2))
            replay_with_new_data(team, ml_sample(team, i / 2, i % 2 ? 100000 : 2000, i),
                                 team->device, batch_scratch());
}

static void compound_calls_take_pageable_memory(struct team *team)
{
    char *pageable = cpu_device.allocate(MIB);
    for (enum ml_kind kind = 0; kind < ML_KINDS && team_is_ok(team); kind++)
        if (ml_can_run(team, kind))
            replay_with_new_data(team, ml_sample(team, kind, 20000, kind),
                                 team->rank % 2 ? team->device : &cpu_device,
                                 team->rank % 2 ? batch_scratch() : pageable);
    cpu_device.release(pageable, MIB);
}

const struct rank_case gpu_ml_cases[] = {
    CASE(graph_of_a_compound_call_reads_its_data_at_each_replay, INTERFACE, 1),
    CASE(compound_calls_take_pageable_memory, INTERFACE, 1),
    {0},
};
