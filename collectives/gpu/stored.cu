/* Kernels that store a list of sends and receives in GPU memory, and run it; see transfer_args.h. A
 * whole block alternates between sending and receiving. */
#include "collectives/gpu/queues.cuh"

namespace
{

constexpr uint32_t polls_per_check = 16;

__device__ __forceinline__ void ring_doorbell(const stored_args &args, uint32_t rank)
{
    chorale_semaphore_fence();
    *static_cast<volatile uint32_t *>(args.doorbells[rank]) = 1;
}

/* Counts this block as finished. Once all are, each launch rings this rank's own doorbell, so that
 * the stream's remaining rounds do not block. */
__device__ __forceinline__ void finish(const stored_args &args, stored_worker &saved)
{
    int is_first_time = !saved.has_finished;
    saved.has_finished = true;
    if (atomicAdd(args.finished_workers, is_first_time) + is_first_time == gridDim.x)
        ring_doorbell(args, args.rank);
}

/* Reports a blocked queue to the host. For one thread. Returns whether to abort. */
__device__ __forceinline__ bool report_wait(const stored_args &args, stored_worker &saved,
                                            stall blocked, uint64_t &longest_ns)
{
    uint64_t now_ns = ptx::clock_ns(), &since_ns = saved.blocked_since_ns[blocked.index];
    since_ns = since_ns ? since_ns : now_ns;
    if (args.yield && now_ns - since_ns >= longest_ns) {
        longest_ns = now_ns - since_ns;
        *args.yield = {longest_ns / 1000000 << 32 | blocked.peer, blocked.call};
    }
    const kernel_state &state = args.group.state;
    return consult_host(state.status, &state.workers[blockIdx.x], blocked, now_ns - since_ns);
}

/* After an abort, a copy-engine stream may have filled the buffers from invalid pieces. */
__device__ __forceinline__ bool must_skip(const stored_args &args)
{
    const kernel_state &state = args.group.state;
    return read_worker_state(state).dead ||
           (args.doorbells && chorale_semaphore_read(&state.status->released));
}

} // namespace

extern "C" __global__ void chorale_store_words(const __grid_constant__ store_args args)
{
    for (uint32_t i = threadIdx.x; i < args.count; i += STORE_THREADS)
        args.to[i] = args.words[i];
    for (uint64_t i = threadIdx.x; i < args.zeroed_count; i += STORE_THREADS)
        args.zeroed[i] = 0;
}

extern "C" __global__ void chorale_add_refusals(const __grid_constant__ refusal_args args)
{
    *args.count = static_cast<uint16_t>(refusals_add(*args.count, args.added));
}

extern "C" __global__ void __launch_bounds__(LONE_CREW_THREADS, 1)
    chorale_run_transfers(const __grid_constant__ stored_args args)
{
    const chorale_crew crew = {threadIdx.x, blockDim.x, 0};
    const bool leads = chorale_crew_leads(crew);
    stored_worker &saved = args.workers[blockIdx.x];
    queue_state *states = args.states + size_t{blockIdx.x} * args.queue_count;
    queue_poller<true> sends(args.group, args.list, states);
    queue_poller<false> receives(args.group, args.list, states);
    receives.timed = saved.timed[0];
    sends.timed = saved.timed[1];
    if (chorale_crew_any(crew, leads && must_skip(args)))
        return;

    bool has_moved = false;
    auto on_move = [&](uint32_t peer) {
        has_moved = true;
        if (leads && args.doorbells && peer != args.rank)
            ring_doorbell(args, peer);
    };
    for (uint32_t polls = 1;; polls++) {
        poll_outcome sent = sends.poll(crew, on_move), received = receives.poll(crew, on_move);
        if (sent == ALL_DONE && received == ALL_DONE)
            break;
        if (leads && received != TIMED_QUEUE_BLOCKED)
            saved.blocked_since_ns[0] = 0;
        if (leads && sent != TIMED_QUEUE_BLOCKED)
            saved.blocked_since_ns[1] = 0;
        if (polls % polls_per_check)
            continue;

        bool gives_up = false;
        if (leads) {
            uint64_t longest_ns = 0;
            saved.timed[0] = receives.timed;
            saved.timed[1] = sends.timed;
            if (sent == TIMED_QUEUE_BLOCKED)
                gives_up |= report_wait(args, saved, sends.describe(), longest_ns);
            if (received == TIMED_QUEUE_BLOCKED)
                gives_up |= report_wait(args, saved, receives.describe(), longest_ns);
            if (gives_up)
                sends.give_up();
        }
        if (chorale_crew_any(crew, gives_up) || (args.yield && !has_moved))
            return;
        if (!has_moved)
            pause_briefly();
        has_moved = false;
    }
    if (leads && args.doorbells)
        finish(args, saved);
    if (leads && blockIdx.x == 0)
        launch_mark_end(&args.group.mark);
}
