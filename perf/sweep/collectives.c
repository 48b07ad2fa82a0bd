#include "perf/sweep/collectives.h"

#include "perf/sweep/job.h"

#define SENDS_PARTS .send_part_per_rank = true
#define RECEIVES_PARTS .recv_part_per_rank = true

const struct collective collectives[COLLECTIVE_COUNT] = {
    {ALLREDUCE, "allreduce", .reduces = true},
    {REDUCE, "reduce", .reduces = true, .has_root = true, .only_root_receives = true},
    {REDUCE_SCATTER, "reduce_scatter", .reduces = true, SENDS_PARTS},
    {REDUCE_SCATTERV, "reduce_scatterv", .reduces = true, .is_uneven = true, SENDS_PARTS},
    {ALLGATHER, "allgather", RECEIVES_PARTS},
    {ALLGATHERV, "allgatherv", .is_uneven = true, RECEIVES_PARTS},
    {BROADCAST, "broadcast", .has_root = true},
    {GATHER, "gather", .has_root = true, RECEIVES_PARTS, .only_root_receives = true},
    {SCATTER, "scatter", .has_root = true, SENDS_PARTS},
    {ALLTOALL, "alltoall", SENDS_PARTS, RECEIVES_PARTS},
    {ALLTOALLV, "alltoallv", .is_uneven = true, SENDS_PARTS, RECEIVES_PARTS},
    {BARRIER, .name = "barrier"},
    {SENDRECV, .name = "sendrecv"},
    {SEND, .name = "send"},
};

double collective_bus_factor(const struct collective *collective, int ranks)
{
    double share_of_others = (ranks - 1.0) / ranks;
    if (collective->id == ALLREDUCE)
        return 2 * share_of_others;
    return collective->send_part_per_rank || collective->recv_part_per_rank ? share_of_others : 1;
}

int call_neighbour(const struct call *call, int distance)
{
    return call->is_paired ? call->partner : (call->rank + job.size + distance) % job.size;
}

int call_peer(const struct call *call, bool sends)
{
    int peer = call_neighbour(call, sends ? 1 : -1), sender = sends ? call->rank : peer;
    return call->collective->id == SENDRECV || (sender % 2 == 0 && sender + 1 < job.size) ? peer
                                                                                          : -1;
}

struct origin call_origin(const struct call *call, int part)
{
    const struct collective *collective = call->collective;
    struct origin origin = {call->root, collective->send_part_per_rank ? call->rank : 0};
    if (collective->only_root_receives && call->rank != call->root)
        origin.rank = ORIGIN_NONE;
    else if (collective->reduces)
        origin.rank = ORIGIN_REDUCED;
    else if (collective->recv_part_per_rank)
        origin.rank = part;
    else if (collective->id >= SENDRECV)
        origin.rank = call_peer(call, false) < 0 ? ORIGIN_NONE : call_peer(call, false);
    return origin;
}
