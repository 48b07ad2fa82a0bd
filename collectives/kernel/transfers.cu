/* Runs a group's sends and receives. Half of each block sends while the other half receives, unless
 * the group has only one kind. */
#include "collectives/kernel/args.h"
#include "collectives/kernel/watch.cuh"

namespace
{

template <bool Sends>
__device__ __forceinline__ void run_crew(const transfer_args &args, const transfer_work &work,
                                         chorale_crew crew)
{
    uint32_t first = Sends ? 0 : args.send_count, end = Sends ? args.send_count : args.count;
    bool leads = chorale_crew_leads(crew);
    for (patience waiting;;) {
        transfer_outcome outcome = transfers_advance(crew, &work, first, end, Sends);
        if (outcome.state == CHORALE_TILE_DONE)
            return;
        auto describe = [&] {
            return stall{Sends, outcome.transfer->peer,
                         signature_of_waiting_transfer(outcome.transfer->bytes, Sends)};
        };
        if (outcome.state == CHORALE_TILE_MISMATCH) {
            if (leads)
                hold_on_mismatch(args.home, describe(), outcome.theirs);
            return;
        }
        if (outcome.state == CHORALE_TILE_MOVING)
            waiting = patience();
        else if (chorale_crew_any(crew, leads && waiting.runs_out(args.home, describe)))
            return;
    }
}

__device__ __forceinline__ void run(const transfer_args &args, const transfer *list,
                                    queue_state *states)
{
    for (uint32_t i = threadIdx.x; i < args.count; i += TRANSFER_THREADS)
        states[i] = {};
    if (__syncthreads_or(load_worker_state(args.home).dead))
        return;
    transfer_work work = {list,        states,     args.links,
                          &args.lanes, &args.fifo, &args.home.tallies->zero_copies,
                          blockIdx.x,  gridDim.x};
    uint32_t senders = args.send_count == args.count ? TRANSFER_THREADS
                       : args.send_count             ? TRANSFER_THREADS / 2
                                                     : 0;
    if (threadIdx.x < senders)
        run_crew<true>(args, work, {threadIdx.x, senders, 1});
    else
        run_crew<false>(args, work, {threadIdx.x - senders, TRANSFER_THREADS - senders, 2});
}

} // namespace

template <int Capacity>
struct transfer_list {
    transfer items[Capacity];
};

/* A launch takes longer with larger arguments, so there are several sizes. */
#define TRANSFER_KERNEL(capacity) \
    extern "C" __global__ void __launch_bounds__(TRANSFER_THREADS, 1) \
        chorale_transfers_##capacity(const __grid_constant__ transfer_args args, \
                                     const __grid_constant__ transfer_list<capacity> list) \
    { \
        __shared__ queue_state states[capacity]; \
        run(args, list.items, states); \
    }

TRANSFER_KERNEL(16)
TRANSFER_KERNEL(128)
TRANSFER_KERNEL(1024)

static_assert(CHORALE_MAX_TRANSFERS == 1024, "the largest kernel takes any group");
