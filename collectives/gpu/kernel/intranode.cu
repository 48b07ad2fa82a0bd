/* The intranode kernel runs the pipeline kernel's common case: copies and plain sums among the
 * ranks of one node, where each step uses the same lanes for every slice. Addresses then follow
 * from a small table, so there is no queue. The short code matters as much, because a call starts
 * with a cold instruction cache.
 *
 * A step's data is cut into units, which the copy warps take round-robin. Each step also has two
 * control warps, whose threads share out its sources and sinks. S1 to R2 are the steps of lane.h.
 *
 * Poll warp:    E1 S1 or R1 on every lane; release `ready`, the number of units that may move.
 * Copy warp:    E2 acquire ready > next; move that unit; E3 release its `next` unit.
 * Signal warp:  E4 acquire every copy warp's `next`; fence; S2 or R2 for the finished slices.
 *
 * E1 -> E2 carries S1 or R1 to the copy warps, and E3 -> E4 carries their work to S2 or R2. A copy
 * warp takes whichever step is ready, so steps never wait for each other. */
#include "collectives/gpu/kernel/copy_warp.cuh"
#include "collectives/gpu/kernel/direct.cuh"
#include "collectives/gpu/packed_word.cuh"

namespace
{

constexpr uint32_t control_warps = 2 * INTRANODE_STEPS,
                   copy_warps = INTRANODE_THREADS / warp_size - control_warps;

static_assert(copy_warps <= warp_size, "a thread for each");

/* A step's sources are numbered from 0, and its sinks from `first_sink`. */
template <int Ranks>
constexpr uint32_t first_sink = Ranks < 8 ? 8 : Ranks;
template <int Ranks>
constexpr uint32_t max_ends = 2 * first_sink<Ranks>;

/* Where the copy warps find one source or sink of a step. */
struct __align__(16) route
{
    char *address;       /* of the tile, or of a lane's first slot */
    uint32_t bytes;      /* of its item's tile */
    uint16_t first_slot; /* that this call uses */
    uint16_t is_lane;
};

/* In shared memory. */
struct block_state {
    uint32_t next[INTRANODE_STEPS][warp_size];
    uint32_t ready[INTRANODE_STEPS];
    uint32_t has_stopped; /* a poll warp has aborted */
};

__device__ __forceinline__ uint32_t step_of_thread()
{
    return min(thread_in_warp(), INTRANODE_STEPS - 1);
}

/* A source or sink of a step, which one thread of a control warp handles. */
struct thread_end {
    bool sends, is_lane;
    uint32_t peer;
    uint64_t tile; /* in the user's buffer */
    uint32_t bytes;
    chorale_link link;
    chorale_lane lane = {};

    /* Reads nothing that a kernel writes, so it may run before the previous kernel ends. */
    template <int Ranks>
    __device__ __forceinline__ void locate(const intranode_args &args, const intranode_lists *lists,
                                           uint32_t step_index, uint32_t number)
    {
        const call_args &call = args.call;
        const intranode_step &step = args.steps[step_index];
        uint32_t index = number % first_sink<Ranks>;
        sends = number >= first_sink<Ranks>;
        peer = static_cast<uint8_t>(lists[index / 8].move_ends[step_index][sends] >> index % 8 * 8);
        bool exists = number < max_ends<Ranks> && index < step.sides[sends].count;
        is_lane = exists && peer != INTRANODE_BUFFER;
        link = load_link(&call.links[is_lane ? peer : 0]);
        uint32_t item = step.items > 1 ? index : 0;
        uint64_t part = static_cast<uint8_t>(lists[item / 8].parts[step_index] >> item % 8 * 8) *
                        call.part_bytes;
        uint64_t start = blockIdx.x * call.tiling.tile_bytes;
        uint64_t buffer = !sends ? call.input : step.accumulated ? step.accumulated : call.output;
        tile = exists ? buffer + part - args.origins[sends] + start : 0;
        bytes =
            chorale_bytes_within(start, call.tiling.tile_bytes,
                                 chorale_bytes_within(part, call.part_bytes, args.message_bytes));
    }

    __device__ __forceinline__ void open(const call_args &call, const intranode_step &step)
    {
        if (is_lane)
            lane = chorale_lane_open(&link, &call.lanes[step.sides[sends].lane_class], blockIdx.x,
                                     sends);
    }

    __device__ __forceinline__ void route_through_lane(route &own) const
    {
        if (!is_lane)
            return;
        chorale_lane first = lane;
        first.piece = 0;
        own.address = chorale_lane_slot(&first);
        own.first_slot = static_cast<uint16_t>(lane.piece & (lane.depth - 1));
        own.is_lane = true;
    }

    /* `addresses` are from direct_warp::negotiate(). */
    template <int Turns>
    __device__ __forceinline__ void route_to_peer(const call_args &call,
                                                  const buffer_addresses (&addresses)[Turns],
                                                  route &own) const
    {
        uint64_t address = 0;
#pragma unroll
        for (int i = 0; i < Turns; i++) {
            uint64_t source = __shfl_sync(whole_warp, addresses[i].source, peer % warp_size);
            uint64_t sink = __shfl_sync(whole_warp, addresses[i].sink, peer % warp_size);
            address = Turns == 1 || peer / warp_size == i ? (sends ? sink : source) : address;
        }
        if (is_lane)
            own.address = chorale_address(address + blockIdx.x * call.tiling.tile_bytes);
    }
};

/* Polls a step's lanes, some of which may be ahead of others. Returns false on abort. */
template <int Turns>
__device__ __forceinline__ bool run_poll_warp(const intranode_args &args, uint32_t step_index,
                                              thread_end (&ends)[Turns],
                                              chorale_signature signature, uint32_t &ready_units)
{
    const intranode_step &step = args.steps[step_index];
    uint32_t own_slices[Turns];
#pragma unroll
    for (int i = 0; i < Turns; i++)
        own_slices[i] = ends[i].is_lane ? 0 : args.slices;
    for (uint32_t slices = 0; slices < args.slices;) {
        chorale_signature theirs = signature;
        uint32_t fewest, sender = 0;
        auto describe_wait = [&] {
            stall late = {2 * step_index + ends[0].sends, ends[0].peer, signature};
#pragma unroll
            for (int i = 1; i < Turns; i++)
                if (own_slices[i] == slices)
                    late = {2 * step_index + ends[i].sends, ends[i].peer, signature};
            return late;
        };
        auto poll = [&] {
            fewest = args.slices;
#pragma unroll
            for (int i = 0; i < Turns; i++) {
                thread_end &end = ends[i];
                if (own_slices[i] < args.slices && chorale_lane_ready(&end.lane)) { /* S1 or R1 */
                    if (own_slices[i]++ == 0 && end.sends)
                        chorale_lane_sign(&end.lane, signature, 0);
                    else if (own_slices[i] == 1 &&
                             (Turns == 1 || chorale_signature_equal(theirs, signature)))
                        theirs = chorale_lane_header(&end.lane)->signature, sender = end.peer;
                    end.lane.piece++;
                }
                fewest = min(fewest, own_slices[i]);
            }
            return fewest > slices;
        };
        if (!warp_wait(args.call.state, poll, describe_wait) ||
            !warp_check_signatures(args.call.state, theirs, signature, [&] {
                return stall{2 * step_index, Turns == 1 ? ends[0].peer : sender, signature};
            }))
            return false;
        slices = __reduce_min_sync(whole_warp, fewest);
        __syncwarp();
        if (thread_in_warp() == 0) /* E1 */
            ptx::shared_store_release(&ready_units, min(slices * step.slice_units, step.units));
    }
    return true;
}

/* Waits until the copy warps have done at least `min_units`, and returns how many. 0 on abort. */
__device__ __forceinline__ uint32_t await_units(block_state &block, uint32_t step_index,
                                                uint32_t min_units)
{
    for (;; pause_briefly()) {
        uint32_t next =
            ptx::shared_load_acquire(&block.next[step_index][thread_in_warp()]); /* E4 */
        uint32_t done = __reduce_min_sync(whole_warp, next);
        __syncwarp();
        if (done >= min_units)
            return done;
        if (__any_sync(whole_warp, ptx::shared_load_acquire(&block.has_stopped)))
            return 0;
    }
}

/* Lets the next kernel start once no step waits for a peer. Any sooner, its blocks could take
 * multiprocessors that a peer on this GPU still needs. */
__device__ __forceinline__ void let_next_start_if_all_ready(const intranode_args &args,
                                                            block_state &block)
{
    uint32_t step = step_of_thread();
    if (__all_sync(whole_warp,
                   ptx::shared_load_acquire(&block.ready[step]) == args.steps[step].units))
        ptx::let_next_kernel_start();
}

/* Begins P1 of output_progress.h, before the block's barrier. An unused step counts as finished. */
__device__ __forceinline__ void reset_progress(const intranode_args &args)
{
    static_assert(INTRANODE_STEPS == PROGRESS_STEPS);
    if (args.progress && threadIdx.x < PROGRESS_STEPS)
        ptx::store_relaxed(&args.progress[blockIdx.x].of_step[threadIdx.x],
                           args.steps[threadIdx.x].units ? 0 : args.slices);
}

/* P2, after the fence. It also ends P1, as any step but the first has a slice from every peer. */
__device__ __forceinline__ void tell_progress(const intranode_args &args, uint32_t step_index,
                                              uint32_t slices)
{
    if (thread_in_warp() == 0)
        ptx::store_relaxed(&args.progress[blockIdx.x].of_step[step_index], slices);
    if (step_index)
        ptx::let_next_kernel_start();
}

template <int Turns>
__device__ __forceinline__ void run_signal_warp(const intranode_args &args, block_state &block,
                                                uint32_t step_index, thread_end (&ends)[Turns])
{
    const intranode_step &step = args.steps[step_index];
    auto units_below = [&](uint32_t slice) { return min(slice * step.slice_units, step.units); };
    for (uint32_t slice = 0; slice < args.slices;) {
        uint32_t done = await_units(block, step_index, units_below(slice + 1));
        if (!done)
            return;
        if (done >= step.units && !args.progress)
            let_next_start_if_all_ready(args, block);
        chorale_semaphore_fence();
#pragma unroll 1
        for (; slice < args.slices && units_below(slice + 1) <= done; slice++) {
#pragma unroll
            for (thread_end &end : ends) {
                if (end.is_lane) { /* S2 or R2 */
                    chorale_notice notice = chorale_lane_advance(&end.lane, 0);
                    chorale_semaphore_set(notice.semaphore, notice.value);
                }
            }
        }
        if (args.progress)
            tell_progress(args, step_index, slice);
    }
}

/* A unit as copy_warp.cuh takes it. If the warp has a thread for each end, thread i holds the
 * address of end i. Otherwise each is worked out from its route when it is needed. */
template <int Ranks>
class routed_unit
{
  public:
    static constexpr uint32_t op = CHORALE_SUM;
    uint32_t bytes, bits, sources, sinks, divisor;

    __device__ __forceinline__ routed_unit(const intranode_args &args, const intranode_step &step,
                                           const route *routes, uint32_t unit)
        : sources(step.sides[0].count), sinks(step.items > 1 ? 1 : step.sides[1].count),
          divisor(step.divisor), args(args), routes(routes),
          item(step.items > 1 ? unit % step.items : 0),
          offset((step.items > 1 ? unit / step.items : unit) << step.unit_shift)
    {
        uint32_t own_bits = 0;
        route own;
#pragma unroll
        for (int i = 0; i < turns; i++) {
            own = routes[warp_index(i) % max_ends<Ranks>];
            address = address_on(own);
            if (step.items == 1 || warp_index(i) % first_sink<Ranks> == item)
                own_bits |= static_cast<uint32_t>(address);
        }
        lane_ends = __ballot_sync(whole_warp, own.is_lane);
        bits = __reduce_or_sync(whole_warp, own_bits);
        uint32_t tile_bytes =
            turns == 1 ? __shfl_sync(whole_warp, own.bytes, item) : routes[item].bytes;
        bytes = min(tile_bytes - min(offset, tile_bytes), 1u << step.unit_shift);
    }

    __device__ __forceinline__ chorale::place source(uint32_t i) const
    {
        return end(item + i);
    }
    __device__ __forceinline__ chorale::place sink(uint32_t i) const
    {
        return end(first_sink<Ranks> + item + i);
    }
    static __device__ __forceinline__ bool is_to_all()
    {
        return false;
    }
    static __device__ __forceinline__ uint64_t scale(uint32_t)
    {
        return 0;
    }

  private:
    static constexpr int turns = warp_turns(max_ends<Ranks>);
    const intranode_args &args;
    const route *const routes;
    const uint32_t item, offset;
    uint64_t address;
    uint32_t lane_ends;

    __device__ __forceinline__ uint64_t address_on(route route) const
    {
        const chorale_lane_set &lanes = args.call.lanes[0]; /* all have its shape */
        uint32_t slot = (route.first_slot + (offset >> args.slice_shift)) & (lanes.depth - 1);
        uint32_t in_lane = slot * (lanes.slot_bytes + uint32_t{sizeof(chorale_slot_header)}) +
                           (offset & (args.call.tiling.slice_bytes - 1));
        return reinterpret_cast<uintptr_t>(route.address) + (route.is_lane ? in_lane : offset);
    }

    __device__ __forceinline__ chorale::place end(uint32_t index) const
    {
        if constexpr (turns == 1)
            return {chorale_address(__shfl_sync(whole_warp, address, index)),
                    ptx::cache_policy(!(lane_ends >> index & 1))};
        const route route = routes[index];
        return {chorale_address(address_on(route)), ptx::cache_policy(!route.is_lane)};
    }
};

/* Sums one vector at a time, which needs few registers. */
template <int Ranks, typename Share>
__device__ __forceinline__ void sum_vectors(const routed_unit<Ranks> &unit, uint32_t type,
                                            Share share, typename Share::packed &result)
{
    typename Share::packed values[Ranks];
    load_sources(unit, 0, share, values);
    with_common_format(type, [&](auto format) {
#pragma unroll
        for (int v = 0; v < Share::grains; v++) {
            accumulator<decltype(format), uint4> total;
            total.start(unit.op, values[0][v], 0);
#pragma unroll
            for (int i = 1; i < Ranks; i++)
                if (i < unit.sources)
                    total.add(unit.op, values[i][v], 0);
            total.finish(unit.divisor, result[v]);
        }
    });
}

template <int Ranks>
constexpr int batch_sources = Ranks < unit_vectors ? Ranks : unit_vectors;

template <int Ranks, typename Share>
__device__ __forceinline__ void sum_share(const routed_unit<Ranks> &unit, uint32_t type,
                                          Share share, typename Share::packed &result)
{
    if constexpr (Ranks == batch_sources<Ranks>)
        sum_vectors<Ranks>(unit, type, share, result);
    else
        with_common_format(type, [&](auto format) {
            reduce_share<decltype(format), batch_sources<Ranks>, false>(unit, share, result);
        });
}

/* Adds a unit of whole vectors to what its one sink holds. */
template <int Ranks>
__device__ __forceinline__ void add_unit(const routed_unit<Ranks> &unit, uint32_t type)
{
    const chorale::place from = unit.source(0), to = unit.sink(0);
    chorale::cover<unit_vectors / 2, chorale::vector_bytes>(
        thread_in_warp(), warp_size, unit.bytes, [&](auto share) {
            typename decltype(share)::packed values, sums;
            share.load(to, sums);
            share.load(from, values);
            with_common_format(type,
                               [&](auto format) { add_packed<decltype(format)>(values, sums); });
            share.store(to, sums);
        });
}

/* `Shifts` is for buffers that are not aligned to words. That is a build of its own, because the
 * registers that it takes would be spilled in the aligned case too. */
template <bool Shifts, int Ranks>
__device__ __forceinline__ void move_unit(const routed_unit<Ranks> &unit, bool reduces,
                                          uint32_t type)
{
    using copied = chorale::shifted_share<unit_vectors>;
    using summed = chorale::shifted_share<unit_vectors / batch_sources<Ranks>>;
    auto sum = [&](auto share, auto &result) { sum_share(unit, type, share, result); };
    auto copy = [&](auto share, auto &values) {
        share.finish_load(share.load(unit.source(0), values), values);
    };
    const uint32_t start = !Shifts   ? 0
                           : reduces ? move_shifted<summed>(unit, sum)
                                     : move_shifted<copied>(unit, copy);
    if (Shifts && start == unit.bytes)
        return;
    if (Shifts && !reduces)
        chorale::cover<1, 1>(
            thread_in_warp(), warp_size, unit.bytes,
            [&](auto share) { move_share(unit, share, copy); }, start);
    else if (!reduces)
        copy_unit<false>(unit);
    else if (!Shifts && is_whole_vectors(unit))
        move_vectors<batch_sources<Ranks>>(unit, sum);
    else
        with_common_format(type, [&](auto format) {
            using Format = decltype(format);
            constexpr int vectors =
                Shifts ? 2 : chorale::vectors_in_flight<sizeof(typename Format::stored)>;
            constexpr int sources = Ranks < vectors ? Ranks : vectors;
            reduce_elements<Format, sources, vectors / sources>(unit, start);
        });
}

/* The barrier that publishes the routes. Every warp calls it once. Returns whether the call goes
 * direct. */
__device__ __forceinline__ bool sync_block(bool is_direct)
{
    return ptx::barrier_any(1, INTRANODE_THREADS, is_direct);
}

/* E2, for a warp whose thread s polls step s. Later steps go first, since they free slots. Returns
 * false if nothing is left to do. */
__device__ __forceinline__ bool await_work(block_state &block, uint32_t next, uint32_t units,
                                           uint32_t &step_index)
{
    for (; __any_sync(whole_warp, next < units); pause_briefly()) {
        uint32_t ready = ptx::shared_load_acquire(&block.ready[step_of_thread()]);
        if (uint32_t steps = __ballot_sync(whole_warp, next < ready) % (1 << INTRANODE_STEPS)) {
            step_index = 31 - __clz(steps);
            __syncwarp();
            return true;
        }
        if (__any_sync(whole_warp, ptx::shared_load_acquire(&block.has_stopped)))
            break;
    }
    return false;
}

template <int Ranks, bool Shifts>
__device__ __forceinline__ void run_copy_warp(const intranode_args &args, block_state &block,
                                              const route (*routes)[max_ends<Ranks>],
                                              uint32_t copy_warp)
{
    uint32_t next = copy_warp, units = args.steps[step_of_thread()].units;
    if (sync_block(false) && step_of_thread() != args.direct_step)
        units = 0;
    for (uint32_t index; await_work(block, next, units, index);) {
        const intranode_step &step = args.steps[index];
        const routed_unit<Ranks> unit(args, step, routes[index],
                                      __shfl_sync(whole_warp, next, index));
        if (!Shifts && step.accumulated)
            add_unit(unit, args.call.operands.type);
        else
            move_unit<Shifts>(unit, step.reduces, args.call.operands.type);
        __syncwarp();
        if (step_of_thread() == index) {
            next += copy_warps;
            ptx::shared_store_release(&block.next[index][copy_warp], next); /* E3 */
        }
    }
}

/* Writes a step's routes, and opens this thread's lanes unless the call goes direct. Returns
 * whether it goes direct. */
template <int Ranks, int Turns>
__device__ __forceinline__ bool
set_routes(const intranode_args &args, block_state &block, route *routes, uint32_t step_index,
           thread_end (&ends)[Turns], const direct_warp<true, Ranks> &direct, worker_state worker)
{
    /* Every route first points to this rank's buffer. Storing that now frees registers, which the
     * negotiation would otherwise spill. */
#pragma unroll
    for (int i = 0; i < Turns; i++)
        if (warp_index(i) < max_ends<Ranks>)
            routes[warp_index(i)] = {chorale_address(ends[i].tile), ends[i].bytes, 0, false};
    buffer_addresses addresses[warp_turns(Ranks)];
    bool is_direct = args.call.may_go_direct && step_index == args.direct_step &&
                     direct.negotiate(worker, 0, addresses);
#pragma unroll
    for (int i = 0; i < Turns; i++) {
        route &own = routes[warp_index(i) % max_ends<Ranks>];
        if (is_direct) {
            ends[i].route_to_peer(args.call, addresses, own);
        } else {
            ends[i].open(args.call, args.steps[step_index]);
            ends[i].route_through_lane(own);
        }
    }
    block.next[step_index][thread_in_warp()] =
        thread_in_warp() < copy_warps ? thread_in_warp() : UINT32_MAX;
    block.ready[step_index] = is_direct ? args.steps[step_index].units : 0;
    return is_direct;
}

template <int Ranks>
__device__ __forceinline__ void
run_control_warp(const intranode_args &args, const intranode_lists *lists, block_state &block,
                 route *routes, uint32_t step_index, bool is_poll_warp)
{
    constexpr int turns = warp_turns(max_ends<Ranks>);
    const call_args &call = args.call;
    const intranode_step &step = args.steps[step_index];
    const direct_warp<true, Ranks> direct(call);
    thread_end ends[turns];
#pragma unroll
    for (int i = 0; i < turns; i++)
        ends[i].template locate<Ranks>(args, lists, step_index, warp_index(i));
    worker_state worker = load_worker_state(call.state);
#pragma unroll
    for (thread_end &end : ends)
        if (!is_poll_warp)
            end.open(call, step);
    if (threadIdx.x == 0)
        block.has_stopped = false;
    reset_progress(args);
    bool is_direct = sync_block(is_poll_warp &&
                                set_routes(args, block, routes, step_index, ends, direct, worker));
    if (threadIdx.x == control_warps * warp_size - 1) {
        call.state.workers[blockIdx.x].calls = worker.calls + 1;
        log_one_way_call(call, worker.calls);
    }
    if (is_direct ? is_poll_warp || step_index != args.direct_step : !step.units)
        return;
    if (is_poll_warp) {
        if (__any_sync(whole_warp, worker.dead) ||
            !run_poll_warp(args, step_index, ends,
                           signature_numbered(call.operands.signature, worker.calls),
                           block.ready[step_index]))
            ptx::shared_store_release(&block.has_stopped, true);
    } else if (is_direct) {
        await_units(block, step_index, step.units);
        ptx::let_next_kernel_start();
        chorale_semaphore_fence();
        direct.finish(worker.calls);
    } else {
        run_signal_warp(args, block, step_index, ends);
    }
}

template <int Ranks, bool Shifts>
__device__ __forceinline__ void run(const intranode_args &args, const intranode_lists *lists)
{
    __shared__ block_state block;
    __shared__ route routes[INTRANODE_STEPS][max_ends<Ranks>];
    uint32_t warp = threadIdx.x / warp_size, step_index = warp % INTRANODE_STEPS;
    if (warp < control_warps)
        run_control_warp<Ranks>(args, lists, block, routes[step_index], step_index,
                                warp < INTRANODE_STEPS);
    else
        run_copy_warp<Ranks, Shifts>(args, block, routes, warp - control_warps);
}

} // namespace

template <int Ranks>
struct intranode_tail {
    intranode_lists lists[(Ranks + 7) / 8];
};

#define INTRANODE_BUILD(name, ranks, shifts) \
    extern "C" __global__ void __launch_bounds__(INTRANODE_THREADS, 1) \
        chorale_##name##_##ranks(const __grid_constant__ intranode_args args, \
                                 const __grid_constant__ intranode_tail<ranks> tail) \
    { \
        run<ranks, shifts>(args, tail.lists); \
    }

#define INTRANODE_KERNEL(ranks) INTRANODE_BUILD(intranode, ranks, false)
#define SHIFTING_KERNEL(ranks) INTRANODE_BUILD(shifting_intranode, ranks, true)

FOR_EACH_CAPACITY(INTRANODE_KERNEL)
FOR_EACH_SMALL_CAPACITY(SHIFTING_KERNEL)
