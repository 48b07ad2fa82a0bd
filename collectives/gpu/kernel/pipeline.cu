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
    if (side.lanes >> thread_in_warp() & 1)
        chorale_notice_send(&args.fifo, side.notices[thread_in_warp()]);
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

__device__ __forceinline__ void run(const pipeline_args &args, const extent *extents)
{
    __shared__ move_queue queue;
    __shared__ buffer_addresses addresses[warp_size];
    const call_args &call = args.call;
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
        if (is_direct && warp == 0)
            dispatch_direct(call, iter, queue, addresses[threadIdx.x]);
        else if (!is_direct && !__any_sync(whole_warp, worker.dead))
            dispatcher(call, iter, warp, earlier_calls).run(queue);
        queue.close_dispatcher();
        return;
    }
    if (thread_in_warp() == 0)
        log_rooted_call(call, earlier_calls);
    run_signal_warp(args, queue);
    if (is_direct)
        direct_warp(call).finish(earlier_calls);
    if (thread_in_warp() == 0)
        call.state.workers[blockIdx.x].calls = earlier_calls + 1;
}

} // namespace

template <int Capacity>
struct extent_list {
    extent items[Capacity];
};

/* A launch takes longer with larger arguments, so there are two sizes. */
#define PIPELINE_KERNEL(capacity) \
    extern "C" __global__ void __launch_bounds__(PIPELINE_THREADS, 1) \
        chorale_pipeline_##capacity(const __grid_constant__ pipeline_args args, \
                                    const __grid_constant__ extent_list<capacity> list) \
    { \
        run(args, list.items); \
    }

PIPELINE_KERNEL(32)
PIPELINE_KERNEL(1920)

static_assert(FEW_EXTENTS == 32 && MAX_EXTENTS == 1920, "the kernels' names give their sizes");
