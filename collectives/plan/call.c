#include "collectives/plan/call.h"

#include <stdlib.h>

const struct collective_traits collective_traits[SEND_RECV] = {
    [ALLREDUCE] = {"allreduce", HOLDS_ONE, HOLDS_ONE, .reduces = true},
    [REDUCE] = {"reduce", HOLDS_ONE, HOLDS_ONE, ROOT_RECEIVES, .reduces = true},
    [REDUCE_SCATTER] = {"reduce_scatter", HOLDS_ALL, HOLDS_ONE, .reduces = true},
    [REDUCE_SCATTERV] = {"reduce_scatterv", HOLDS_ALL, HOLDS_ONE, .reduces = true,
                         .extent_arrays = 1},
    [ALLGATHER] = {"allgather", HOLDS_ONE, .output = HOLDS_ALL},
    [ALLGATHERV] = {"allgatherv", HOLDS_ONE, HOLDS_ALL, .extent_arrays = 1},
    [BROADCAST] = {"broadcast", HOLDS_ONE, HOLDS_ONE, .root = ROOT_SENDS},
    [GATHER] = {"gather", HOLDS_ONE, HOLDS_ALL, .root = ROOT_RECEIVES},
    [SCATTER] = {"scatter", HOLDS_ALL, HOLDS_ONE, .root = ROOT_SENDS},
    [ALLTOALL] = {"alltoall", HOLDS_ALL, .output = HOLDS_ALL},
    [ALLTOALLV] = {"alltoallv", HOLDS_ALL, HOLDS_ALL, .extent_arrays = 2},
    [BARRIER] = {.name = "barrier"},
    [GATHERV] = {"gatherv", HOLDS_ONE, HOLDS_ALL, ROOT_RECEIVES, .extent_arrays = 1},
    [SCATTERV] = {"scatterv", HOLDS_ALL, HOLDS_ONE, ROOT_SENDS, .extent_arrays = 1},
    [SCAN] = {"scan", HOLDS_ONE, HOLDS_ONE, .reduces = true, .prefix = PREFIX_INCLUSIVE},
    [EXSCAN] = {"exscan", HOLDS_ONE, HOLDS_ONE, .reduces = true, .prefix = PREFIX_EXCLUSIVE},
};

void call_release(const struct call *call)
{
    if (call->extents || call->bounce || call->compound) {
        free(call->compound);
        free(call->extents);
        free(call->bounce);
    }
}

uint64_t call_input_bytes(const struct call *call, uint32_t ranks)
{
    uint32_t parts = collective_traits[call->collective].input == HOLDS_ALL ? ranks : 1;
    return call->count * chorale_type_bytes(call->type) * parts;
}
