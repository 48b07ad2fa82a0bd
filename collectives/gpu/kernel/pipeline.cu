/* The pipeline kernel runs any plan through lanes, which wins once bytes matter more than latency.
 *
 * Slots are small, so that they stay in the L2 cache, and a fence or a poll then takes as long as
 * filling one. So the warps that move data do neither. Each step has a dispatcher warp, which waits
 * for its lanes and queues moves. One signal warp notifies the peers of what has finished, with one
 * fence for many moves. All other warps are copy warps. A call that goes direct leaves out the
 * steps that only stage data within the node. */
#include "collectives/gpu/kernel/direct.cuh"
#include "collectives/gpu/kernel/dispatcher.cuh"

static_assert(MAX_STEPS + 1 < PIPELINE_THREADS / warp_size, "some warps are left to move data");

namespace
{

using node_warp = direct_warp<false, PIPELINE_FAN>;

__device__ __forceinline__ void send_notices(const pipeline_args &args, const move_side &side)
{
#pragma unroll
    for (int i = 0; i < end_turns; i++) {
        uint32_t index = warp_index(i);
        if (!(side.lanes[i] >> thread_in_warp() & 1))
            continue;
        if (args.shared_lanes.links && side.shared_lanes[index])
            shared_lane_arrive(&args.sink, side.shared_lanes[index], side.notices[index]);
        else
            chorale_notice_send(&args.sink, side.notices[index]);
    }
}

__device__ __forceinline__ void run_signal_warp(const pipeline_args &args, move_queue &queue)
{
    uint32_t next = 0;
    while (uint32_t count = queue.await_finished(args.plan.step_count, next)) {
        if (args.all_slots)
            ptx::fence_aliases();
        chorale_semaphore_fence(); /* S2 and R2 */
#pragma unroll 1
        for (uint32_t end = next + count; next != end; next++) {
            send_notices(args, queue.moves[next % queue_length].to);
            send_notices(args, queue.moves[next % queue_length].from);
            __syncwarp(); /* a lane may pass between threads, and its counters must not go back */
        }
        queue.retire(count);
    }
}

__device__ __forceinline__ void run_copy_warp(const pipeline_args &args, move_queue &queue)
{
    for (uint32_t entry, index; queue.claim(args.plan.step_count, entry, index);) {
        queued_unit unit(queue.moves[entry], queue.scales, index);
        if constexpr (moves_rows)
            unit.copy_rows(args.transform);
        else if constexpr (sums_to_float32)
            unit.sum_to_float32(args.transform);
        else
            unit.run(args.call.operands);
        queue.complete(entry);
    }
}

/* Agrees with the peers whether the call goes direct. Only the first warp's result counts. */
__device__ __forceinline__ bool negotiate(const call_args &call, buffer_addresses *addresses)
{
    if (has_transform || !call.may_go_direct || threadIdx.x >= warp_size)
        return false;
    worker_state worker = load_worker_state(call.state);
    buffer_addresses theirs[end_turns];
    if (!node_warp(call).negotiate(worker, load_scale(call.operands), theirs))
        return false;
#pragma unroll
    for (int i = 0; i < end_turns; i++)
        addresses[warp_index(i)] = theirs[i];
    return true;
}

/* O8, until all other dispatchers have finished. */
__device__ __forceinline__ void watch_peers(const pipeline_args &args, move_queue &queue,
                                            uint64_t earlier_calls)
{
    const node_warp direct(args.call);
    uint32_t peer;
    for (ticket end; !queue.is_closed(args.plan.step_count - 1, end); pause_briefly())
        if (direct.find_withdrawn(earlier_calls, peer))
            return queue.abandon(peer);
}

/* The host has not seen the extents that an earlier kernel has written. Any bound will do. */
__device__ __forceinline__ tiling tiling_of_extents(const pipeline_args &args,
                                                    const extent *extents)
{
    uint32_t most_units = 0;
    for (uint32_t i = thread_in_warp(); i < args.plan.extent_count; i += warp_size) {
        const uint64_t units = (extents[i].bytes + UNIT_BYTES - 1) / UNIT_BYTES;
        most_units = units > most_units ? static_cast<uint32_t>(units) : most_units;
    }
    tiling tiling = args.call.tiling;
    tiling.tile_bytes = variable_tile_bytes(
        uint64_t{__reduce_max_sync(whole_warp, most_units)} * UNIT_BYTES, tiling.workers);
    return tiling;
}

/* Runs a step of any earlier exchange, and then of the call. */
__device__ __forceinline__ void run_row_dispatcher(const pipeline_args &args, move_queue &queue,
                                                   uint32_t index, uint64_t earlier_calls)
{
#pragma unroll 1
    for (uint32_t left = args.earlier.extents ? 2 : 1; left; left--) {
        const extent *extents = left == 2 ? args.earlier.extents : args.stored_extents;
        const tiling fitted = tiling_of_extents(args, extents);
        const plan_iter iter = {&args.plan, &fitted, extents, args.part_ranks, blockIdx.x};
        if (args.shared_lanes.links
                ? !dispatcher<true>(args, iter, index, earlier_calls, nullptr).run(queue)
                : !dispatcher<false>(args, iter, index, earlier_calls, nullptr).run(queue))
            return;
    }
}

/* `peers` is NULL unless the call goes direct. A step that is then left out has a warp to spare. */
__device__ __forceinline__ void run_dispatcher(const pipeline_args &args, move_queue &queue,
                                               uint32_t index, uint64_t earlier_calls,
                                               const buffer_addresses *peers)
{
    if (moves_rows)
        return run_row_dispatcher(args, queue, index, earlier_calls);
    const plan &plan = args.plan;
    const extent *extents = args.stored_extents ? args.stored_extents : args.extents;
    const plan_iter iter = {&plan, &args.call.tiling, extents, args.part_ranks, blockIdx.x};
    uint32_t last = plan.step_count - 1;
    bool is_left_out =
        peers && ((index == 0 && plan.scatters_input) || (index == last && plan.gathers_output));
    if (!args.shared_lanes.links) {
        if (!peers)
            dispatcher<false>(args, iter, index, earlier_calls, nullptr).run(queue);
        else if (!is_left_out)
            dispatch_direct(args.call, iter, queue, peers);
    } else if (!is_left_out) {
        dispatcher<true>(args, iter, index, earlier_calls, peers).run(queue);
    } else if (index == (plan.scatters_input ? 0 : last)) {
        watch_peers(args, queue, earlier_calls);
    }
}

/* For the signal warp, once all moves have been fenced. */
__device__ __forceinline__ void end_call(const pipeline_args &args, const move_queue &queue,
                                         uint64_t earlier_calls, bool is_direct)
{
    const call_args &call = args.call;
    uint32_t abandoned_for = ptx::shared_load_acquire(&queue.abandoned_for);
    if (is_direct && abandoned_for)
        node_warp(call).abandon(earlier_calls);
    else if (is_direct)
        node_warp(call).finish(earlier_calls);
    if (thread_in_warp())
        return;
    if (abandoned_for)
        hold_stream(call.state, {0, abandoned_for - 1,
                                 signature_numbered(call.operands.signature, earlier_calls)});
    end_pipeline_call(args, earlier_calls + 1);
}

__device__ __forceinline__ void run(const pipeline_args &args)
{
    __shared__ move_queue queue;
    __shared__ buffer_addresses addresses[end_turns * warp_size];
    const call_args &call = args.call;
    uint32_t warp = threadIdx.x / warp_size, steps = args.plan.step_count;
    queue.reset();
    bool is_direct = __syncthreads_or(negotiate(call, addresses));
    if (warp > steps) {
        run_copy_warp(args, queue);
        return;
    }
    worker_state worker = load_worker_state(call.state);
    uint64_t earlier_calls = worker.calls - args.continues;
    if (warp < steps) {
        if (is_direct || !__any_sync(whole_warp, worker.dead))
            run_dispatcher(args, queue, warp, earlier_calls, is_direct ? addresses : nullptr);
        queue.close_dispatcher(warp == 0);
        return;
    }
    if (args.declines && !is_direct)
        node_warp(call).decline(earlier_calls);
    if (thread_in_warp() == 0)
        log_one_way_call(call, earlier_calls);
    run_signal_warp(args, queue);
    end_call(args, queue, earlier_calls, is_direct);
}

} // namespace

#ifndef PIPELINE_KERNEL
#define PIPELINE_KERNEL chorale_pipeline
#endif

extern "C" __global__ void __launch_bounds__(PIPELINE_THREADS, 1)
    PIPELINE_KERNEL(const __grid_constant__ pipeline_args args)
{
    run(args);
}
