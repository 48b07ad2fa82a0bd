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

template <bool Sends, bool HasNetwork>
__device__ __forceinline__ void run_crew(const transfer_args &args, const transfer *list,
                                         queue_state *states, chorale_crew crew)
{
    queue_poller<Sends, HasNetwork> poller(args, list, states);
    const bool leads = chorale_crew_leads(crew), is_alone = poller.has_one_queue();
    for (spin_timeout timeout;;) {
        poll_outcome outcome = poller.poll(
            crew, [](uint32_t) {}, is_alone);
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

template <bool HasNetwork>
__device__ __forceinline__ void run(const transfer_args &args, const transfer *list,
                                    queue_state *states)
{
    for (uint32_t i = threadIdx.x; i < args.count; i += TRANSFER_THREADS)
        states[i] = {};
    if (__syncthreads_or(load_worker_state(args.state).dead))
        return;

    constexpr uint32_t half = TRANSFER_THREADS / 2;
    const bool has_both = args.send_count && args.send_count != args.count;
    const uint32_t size = has_both ? half : LONE_CREW_THREADS;
    const uint32_t first_receiver = has_both ? half : 0;
    if (args.send_count && threadIdx.x < size)
        run_crew<true, HasNetwork>(args, list, states, {threadIdx.x, size, 1});
    else if (args.send_count != args.count && threadIdx.x - first_receiver < size)
        run_crew<false, HasNetwork>(args, list, states, {threadIdx.x - first_receiver, size, 2});
    if (!HasNetwork || blockIdx.x || !args.mark.last_ended)
        return;
    __syncthreads();
    if (threadIdx.x == 0)
        launch_mark_end(&args.mark);
}

/* Moves one transfer as packets. An eager transfer has one block and one unit for each thread, so
 * `IsEager` takes the division into tiles off the path of the smallest messages. */
template <bool Sends, bool IsEager, bool IsAligned = false>
__device__ __forceinline__ void run_packet_crew(const transfer_args &args, const transfer &transfer,
                                                chorale_crew crew)
{
    constexpr int units = IsEager ? 1 : chorale::packet_tile::max_units;
    const uint32_t worker = IsEager ? 0 : blockIdx.x;
    const uint32_t workers = IsEager ? 1 : transfer_workers(&args.layout, transfer.bytes);
    if (blockIdx.x >= workers)
        return;
    const chorale_link link = load_link(&args.links[transfer.peer]);
    const chorale_tile tile = chorale_tile_cut(transfer.buffer, transfer.bytes, workers, worker);
    const chorale::packet_box box = transfer_packet_box(&args.layout, worker, IsEager);
    const uint16_t *earlier_refusals = &args.refusals[refusals_index(transfer.peer, Sends)];
    const uint32_t refusals = transfer.refusals;
    chorale_lane lane = chorale_lane_locate(&link, &args.layout.lanes, worker, Sends);
    /* The arguments are slow to fetch, which the load of the link hides. */
    ptx::need_now(chorale::low_bits(lane.near) + chorale::low_bits(lane.far) +
                  chorale::low_bits(earlier_refusals) + chorale::low_bits(args.state.workers) +
                  static_cast<uint32_t>(tile.bytes + box.offset) + refusals);
    bool is_dead = load_worker_state(args.state).dead;
    uint2 values[units];
    if (Sends)
        chorale::packet_tile::load<IsAligned>(crew, tile, values);
    lane.piece = Sends ? lane.near->sent : lane.near->received;
    chorale::packet_tile packets(link, lane, box, static_cast<uint32_t>(transfer.bytes),
                                 static_cast<uint16_t>(refusals_add(refusals, *earlier_refusals)));
    auto describe = [&] {
        if (!Sends)
            report_if_mismatched(args, transfer);
        return stall_of(args, transfer, Sends);
    };
    /* The first read stands outside the loop, where it need not wait for the lane's counters. */
    uint64_t slot_free = Sends ? packets.read_slot_free() : 0;
    for (spin_timeout timeout; !(Sends ? packets.send(crew, tile, values, slot_free, is_dead)
                                       : packets.receive<units, IsAligned>(crew, tile, is_dead));
         slot_free = Sends ? packets.read_slot_free() : 0)
        if (chorale_crew_any(crew, is_dead || (chorale_crew_leads(crew) &&
                                               timeout.should_abort(args.state, describe))))
            return;
}

/* No two of the transfers may have the same peer and direction. Fetching code takes much of a small
 * call's time, so each build has only what its scope needs. */
template <small_scope Scope>
__device__ __forceinline__ void run_small(const transfer_args &args, const transfer *list)
{
    constexpr bool is_aligned = Scope == SMALL_ALIGNED;
    uint32_t index = threadIdx.x / PACKET_CREW_THREADS;
    chorale_crew crew = {threadIdx.x % PACKET_CREW_THREADS, PACKET_CREW_THREADS, 1 + index};
    const bool sends = index < args.send_count;
    if (is_aligned || (Scope == SMALL_ANY && list[index].bytes > EAGER_BYTES))
        sends ? run_packet_crew<true, false, is_aligned>(args, list[index], crew)
              : run_packet_crew<false, false, is_aligned>(args, list[index], crew);
    else
        sends ? run_packet_crew<true, true>(args, list[index], crew)
              : run_packet_crew<false, true>(args, list[index], crew);
}

} // namespace

template <int Capacity>
struct transfer_list {
    transfer items[Capacity];
};

/* A launch takes longer with larger arguments, so there are two sizes. The smaller leaves out the
 * code for network links, because a call starts with a cold instruction cache. */
#define TRANSFER_KERNEL(capacity, has_network) \
    extern "C" __global__ void __launch_bounds__(TRANSFER_THREADS, 1) \
        chorale_transfers_##capacity(const __grid_constant__ transfer_args args, \
                                     const __grid_constant__ transfer_list<capacity> list) \
    { \
        __shared__ queue_state states[capacity]; \
        run<has_network>(args, list.items, states); \
    }

#define SMALL_TRANSFER_KERNEL(name, scope) \
    extern "C" __global__ void __launch_bounds__(PACKET_CREWS *PACKET_CREW_THREADS, 1) \
        chorale_##name##_4(const __grid_constant__ transfer_args args, \
                           const __grid_constant__ transfer_list<PACKET_CREWS> list) \
    { \
        run_small<scope>(args, list.items); \
    }

SMALL_TRANSFER_KERNEL(eager_transfers, SMALL_EAGER)
SMALL_TRANSFER_KERNEL(aligned_small_transfers, SMALL_ALIGNED)
SMALL_TRANSFER_KERNEL(small_transfers, SMALL_ANY)
TRANSFER_KERNEL(16, false)
TRANSFER_KERNEL(128, true)

static_assert(PACKET_CREWS == 4 && MIN_TRANSFER_CAPACITY == 128,
              "the kernels' names give their sizes");
