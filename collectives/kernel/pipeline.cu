/* Runs a plan through lanes, which wins once bytes matter more than latency.
 *
 * Slots are small, so that they stay in the L2 cache, and a fence or a poll would then take as long
 * as filling one. So the warps that move data do neither. Each step has a dispatcher warp, which
 * waits for its lanes and queues moves. One signaller warp tells the peers what has finished, with
 * one fence for many moves. All other warps are movers. A call that goes direct has one dispatcher,
 * and no notices. */
#include "collectives/kernel/direct.cuh"
#include "collectives/kernel/dispatcher.cuh"

static_assert(MAX_STEPS + 1 < PIPELINE_THREADS / warp_size, "some warps are left to move data");

namespace
{

__device__ __forceinline__ void send_notices(const pipeline_args &args, const move_side &side)
{
    if (side.lanes >> move_queue::lane() & 1)
        chorale_notice_send(&args.fifo, side.notices[move_queue::lane()]);
}

__device__ __forceinline__ void run_signaller(const pipeline_args &args, move_queue &queue)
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

/* Only the first warp's result counts. */
__device__ __forceinline__ bool negotiate(const pipeline_args &args, const walk &way, offer *offers)
{
    if (!args.offers || threadIdx.x >= warp_size)
        return false;
    worker_state state = load_worker_state(args.home);
    return !__any_sync(whole_warp, state.dead) &&
           direct_warp(args, way, state.calls).negotiate(offers[threadIdx.x]);
}

__device__ __forceinline__ void run(const pipeline_args &args, const extent *extents)
{
    __shared__ move_queue queue;
    __shared__ offer offers[warp_size];
    const walk way = {&args.plan, &args.tiling, extents, args.seats, blockIdx.x};
    uint32_t warp = threadIdx.x / warp_size, steps = args.plan.step_count;
    queue.reset();
    bool is_direct = __syncthreads_or(negotiate(args, way, offers));
    if (warp > steps) {
        run_mover(args, queue);
        return;
    }
    worker_state state = load_worker_state(args.home);
    uint64_t earlier_calls = state.calls - args.continues;
    if (warp < steps) {
        if (is_direct && warp == 0)
            direct_warp(args, way, earlier_calls).dispatch(queue, offers[threadIdx.x]);
        else if (!is_direct && !__any_sync(whole_warp, state.dead))
            dispatcher(args, way, warp, earlier_calls).run(queue);
        queue.close_dispatcher();
        return;
    }
    if (blockIdx.x == 0 && move_queue::lane() == 0 && args.is_rooted)
        journal_write(&args.home.watch->journal, earlier_calls,
                      signature_numbered(args.operands.signature, earlier_calls));
    run_signaller(args, queue);
    if (is_direct)
        direct_warp(args, way, earlier_calls).finish();
    if (move_queue::lane() == 0)
        args.home.workers[blockIdx.x].calls = earlier_calls + 1;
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

static_assert(FEW_EXTENTS == 32 && MOST_EXTENTS == 1920, "the kernels' names give their sizes");
