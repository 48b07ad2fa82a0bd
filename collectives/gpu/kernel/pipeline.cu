/* The pipeline kernel runs any plan through lanes, which wins once bytes matter more than latency.
 *
 * Slots are small, so that they stay in the L2 cache, and a fence or a poll then takes as long as
 * filling one. So the warps that move data do neither. Each step has a dispatcher warp, which waits
 * for its lanes and queues moves. One signal warp notifies the peers of what has finished, with one
 * fence for many moves. All other warps are copy warps. A call that goes direct has one dispatcher,
 * and sends no notices. */
#include "collectives/gpu/kernel/direct.cuh"
#include "collectives/gpu/kernel/dispatcher.cuh"

static_assert(MAX_STEPS + 1 < PIPELINE_THREADS / warp_size, "some warps are left to move data");

namespace
{

__device__ __forceinline__ void send_notices(const pipeline_args &args, const move_side &side)
{
    uint32_t index = thread_in_warp();
    if (!(side.lanes >> index & 1))
        return;
    if (args.shared_lanes.links && side.shared_lanes[index])
        shared_lane_arrive(&args.fifo, side.shared_lanes[index], side.notices[index]);
    else
        chorale_notice_send(&args.fifo, side.notices[index]);
}

__device__ __forceinline__ void run_signal_warp(const pipeline_args &args, move_queue &queue)
{
    uint32_t next = 0;
    while (uint32_t count = queue.await_finished(args.plan.step_count, next)) {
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
        queued_unit(queue.moves[entry], queue.scales, index).run(args.call.operands);
        queue.complete(entry);
    }
}

/* Agrees with the peers whether the call goes direct. Only the first warp's result counts. */
__device__ __forceinline__ bool negotiate(const call_args &call, buffer_addresses *addresses)
{
    if (!call.may_go_direct || threadIdx.x >= warp_size)
        return false;
    worker_state worker = load_worker_state(call.state);
    return direct_warp(call).negotiate(worker, load_scale(call.operands), addresses[threadIdx.x]);
}

/* Workers that share lanes check each other's signatures, so even those that sit out must count. */
__device__ __forceinline__ void count_call(const pipeline_args &args, uint64_t calls)
{
    worker_state *workers = args.call.state.workers;
    if (thread_in_warp() == 0)
        workers[blockIdx.x].calls = calls;
    for (uint32_t idle = gridDim.x + thread_in_warp();
         blockIdx.x == 0 && idle < args.shared_lanes.max_workers; idle += warp_size)
        workers[idle].calls = calls;
}

__device__ __forceinline__ void run(const pipeline_args &args)
{
    __shared__ move_queue queue;
    __shared__ buffer_addresses addresses[warp_size];
    const call_args &call = args.call;
    const extent *extents = args.stored_extents ? args.stored_extents : args.extents;
    const plan_iter iter = {&args.plan, &call.tiling, extents, args.part_ranks, blockIdx.x};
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
        bool is_staged = !is_direct && !__any_sync(whole_warp, worker.dead);
        if (is_direct && warp == 0)
            dispatch_direct(call, iter, queue, addresses[threadIdx.x]);
        else if (is_staged && args.shared_lanes.links)
            dispatcher<true>(args, iter, warp, earlier_calls).run(queue);
        else if (is_staged)
            dispatcher<false>(args, iter, warp, earlier_calls).run(queue);
        queue.close_dispatcher(warp == 0);
        return;
    }
    if (thread_in_warp() == 0)
        log_rooted_call(call, earlier_calls);
    run_signal_warp(args, queue);
    if (is_direct)
        direct_warp(call).finish(earlier_calls);
    count_call(args, earlier_calls + 1);
    if (blockIdx.x == 0 && thread_in_warp() == 0)
        launch_mark_end(&args.mark);
}

} // namespace

extern "C" __global__ void __launch_bounds__(PIPELINE_THREADS, 1)
    chorale_pipeline(const __grid_constant__ pipeline_args args)
{
    run(args);
}
