/* The transfer kernels run a group's sends and receives. Half of each block sends while the other
 * half receives, unless the group has only one kind. Up to four small transfers instead get a crew
 * of threads each, in a kernel that handles only packets. */
#include "collectives/gpu/kernel/args.h"
#include "collectives/gpu/queues.cuh"

namespace
{

static_assert(TRANSFER_THREADS / 2 >= chorale::min_packet_crew &&
              PACKET_CREW_THREADS >= chorale::min_packet_crew);
static_assert(EAGER_BYTES <= PACKET_CREW_THREADS * chorale::unit_bytes);

template <bool Sends>
__device__ __forceinline__ void run_crew(const transfer_args &args, const transfer *list,
                                         queue_state *states, chorale_crew crew)
{
    queue_poller<Sends> poller(args, list, states);
    bool leads = chorale_crew_leads(crew);
    for (spin_timeout timeout;;) {
        poll_outcome outcome = poller.poll(crew, [](uint32_t) {});
        if (outcome == ALL_DONE)
            return;
        if (outcome == TIMED_QUEUE_MOVED)
            timeout = {};
        else if (chorale_crew_any(crew, leads && timeout.should_abort(args.state, [&] {
                     return poller.describe();
                 })))
            break;
    }
    if (leads)
        poller.give_up();
}

__device__ __forceinline__ void run(const transfer_args &args, const transfer *list,
                                    queue_state *states)
{
    for (uint32_t i = threadIdx.x; i < args.count; i += TRANSFER_THREADS)
        states[i] = {};
    if (__syncthreads_or(load_worker_state(args.state).dead))
        return;

    uint32_t senders = args.send_count == args.count ? TRANSFER_THREADS
                       : args.send_count             ? TRANSFER_THREADS / 2
                                                     : 0;
    if (threadIdx.x < senders)
        run_crew<true>(args, list, states, {threadIdx.x, senders, 1});
    else
        run_crew<false>(args, list, states, {threadIdx.x - senders, TRANSFER_THREADS - senders, 2});
    if (blockIdx.x || !args.mark.last_ended)
        return;
    __syncthreads();
    if (threadIdx.x == 0)
        launch_mark_end(&args.mark);
}

/* Moves one transfer as packets. An eager transfer has one block and one unit for each thread.
 * Knowing that at compile time takes the division into tiles, and the choice of box, off the path
 * of the smallest messages. */
template <bool Sends, bool IsEager>
__device__ __forceinline__ void run_packet_crew(const transfer_args &args, const transfer &transfer,
                                                chorale_crew crew)
{
    constexpr int units = IsEager ? 1 : chorale::packet_tile::max_units;
    const uint32_t workers = IsEager ? 1 : transfer_workers(&args.layout, transfer.bytes);
    const chorale_link link = load_link(&args.links[transfer.peer]);
    const chorale_tile tile =
        IsEager ? chorale_tile{static_cast<char *>(transfer.buffer), 0, transfer.bytes, 0, false}
                : chorale_tile_cut(transfer.buffer, transfer.bytes, workers, blockIdx.x);
    ptx::need_now(static_cast<uint32_t>(link.inbox - link.outbox + tile.bytes));
    bool is_dead = load_worker_state(args.state).dead;
    if (blockIdx.x >= workers)
        return;
    const transfer_work work = work_of(args);
    const chorale_lane lane =
        chorale_lane_open(&link, &args.layout.lanes, IsEager ? 0 : blockIdx.x, Sends);
    const auto counted = transfer_counted(&work, transfer, Sends);
    chorale::packet_tile packets = transfer_packet_tile(&work, &link, &counted, &lane, IsEager);
    auto describe = [&] {
        if (!Sends)
            report_if_mismatched(args, transfer);
        return stall_of(args, transfer, Sends);
    };
    for (spin_timeout timeout; !(Sends ? packets.send<units>(crew, tile, is_dead)
                                       : packets.receive<units>(crew, tile, is_dead));)
        if (chorale_crew_any(crew, is_dead || (chorale_crew_leads(crew) &&
                                               timeout.should_abort(args.state, describe))))
            return;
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

/* No two of its transfers may have the same peer and direction. */
extern "C" __global__ void __launch_bounds__(PACKET_CREWS *PACKET_CREW_THREADS, 1)
    chorale_small_transfers_4(const __grid_constant__ transfer_args args,
                              const __grid_constant__ transfer_list<PACKET_CREWS> list)
{
    uint32_t index = threadIdx.x / PACKET_CREW_THREADS;
    chorale_crew crew = {threadIdx.x % PACKET_CREW_THREADS, PACKET_CREW_THREADS, 1 + index};
    const transfer &transfer = list.items[index];
    const bool sends = index < args.send_count, is_eager = transfer.bytes <= EAGER_BYTES;
    if (is_eager && sends)
        run_packet_crew<true, true>(args, transfer, crew);
    else if (is_eager)
        run_packet_crew<false, true>(args, transfer, crew);
    else if (sends)
        run_packet_crew<true, false>(args, transfer, crew);
    else
        run_packet_crew<false, false>(args, transfer, crew);
}

TRANSFER_KERNEL(16)
TRANSFER_KERNEL(128)

static_assert(PACKET_CREWS == 4 && MIN_TRANSFER_CAPACITY == 128,
              "the kernels' names give their sizes");
