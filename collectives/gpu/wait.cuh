/* Spin waits for kernels. They report stalls and mismatches to the host through status.h, and end
 * when the host releases them. */
#ifndef COLLECTIVES_GPU_WAIT_CUH
#define COLLECTIVES_GPU_WAIT_CUH

#include <chorale/device/detail/spin_timer.cuh>
#include <string.h>

#include "collectives/gpu/status.h"

namespace ptx = chorale::ptx;

constexpr uint32_t warp_size = 32;
constexpr uint32_t whole_warp = 0xffffffffu;

__device__ __forceinline__ uint32_t thread_in_warp()
{
    return threadIdx.x % warp_size;
}

/* A warp deals with more than 32 things in several turns. */
__device__ constexpr int warp_turns(int count)
{
    return (count - 1) / warp_size + 1;
}

__device__ __forceinline__ uint32_t warp_index(int turn)
{
    return turn * warp_size + thread_in_warp();
}

/* Backs off between two polls of shared memory. */
__device__ __forceinline__ void pause_briefly()
{
    __nanosleep(20);
}

__device__ __forceinline__ worker_state read_worker_state(const kernel_state &state,
                                                          uint32_t block = blockIdx.x)
{
    ulonglong2 raw = ptx::load_relaxed(reinterpret_cast<ulonglong2 *>(&state.workers[block]));
    worker_state worker;
    memcpy(&worker, &raw, sizeof worker);
    return worker;
}

/* An abort marks all workers. What the aborted call has left is no data. */
__device__ __forceinline__ bool has_aborted(const kernel_state &state)
{
    return read_worker_state(state, 0).dead;
}

/* Waits for the previous kernel, and reads this block's state. It must be a kernel's first access
 * to memory that kernels write. */
__device__ __forceinline__ worker_state load_worker_state(const kernel_state &state)
{
    ptx::await_previous_kernel();
    return read_worker_state(state);
}

/* Loads a link, bypassing L1. Only the host writes links, so a kernel that has started early may do
 * this before its predecessor ends. */
__device__ __forceinline__ chorale_link load_link(const chorale_link *from)
{
    const ulonglong2 *halves = reinterpret_cast<const ulonglong2 *>(from);
    ulonglong2 raw[] = {ptx::load_relaxed(halves), ptx::load_relaxed(halves + 1)};
    chorale_link link;
    static_assert(sizeof link == sizeof raw);
    memcpy(&link, raw, sizeof link);
    return link;
}

/* The peer and the call that a thread is waiting for. */
struct stall {
    uint32_t index, peer; /* the index is into kernel_status.stalls */
    chorale_signature call;
};

/* Reports a long wait to the host, and returns whether to abort. It is out of line to keep the
 * polling loops short. */
static __device__ __noinline__ bool consult_host(kernel_status *status, worker_state *worker,
                                                 stall stall, uint64_t waited_ns)
{
    constexpr uint64_t millisecond = 1000000, min_stall_ns = 10 * millisecond;
    if (waited_ns > min_stall_ns) {
        ptx::store_relaxed(&status->stalled_call.count, stall.call.count);
        ptx::store_relaxed(&status->stalled_call.tag, signature_unnumbered(stall.call).tag);
        if (blockIdx.x == 0)
            ptx::store_relaxed(&status->first_block_tag, stall.call.tag);
        ptx::store_relaxed(&status->stalls[stall.index],
                           waited_ns / millisecond << 32 | stall.peer);
        if (blockIdx.x == 0 &&
            signature_is_numbered(stall.call)) { /* a peer may have refused the call */
            uint64_t calls = worker->calls,
                     has_counted = (calls + 1 - (stall.call.tag >> TAG_SEQUENCE_SHIFT)) % 2;
            call_log_write(&status->call_log, calls - has_counted, stall.call);
        }
    }
    if (!ptx::load_relaxed(&status->released))
        return false;
    /* A later call on fewer blocks must not send what this one has left unfinished. */
    for (uint64_t other = ptx::load_relaxed(&status->worker_count); other--;)
        (worker - blockIdx.x)[other].dead = true;
    worker->dead = true;
    return true;
}

/* Bounds a spin wait. Every wait calls should_abort() after each poll that fails. */
class spin_timeout
{
  public:
    /* `describe` returns a stall, and is seldom called. */
    template <typename Describe>
    __device__ __forceinline__ bool should_abort(const kernel_state &state, Describe describe)
    {
        if (!timer.count_poll())
            return false;
        uint64_t waited_ns = timer.waited_ns();
        return consult_host(state.status, &state.workers[blockIdx.x], describe(), waited_ns);
    }

  private:
    chorale::detail::spin_timer timer;
};

/* Waits until `poll` holds in every thread of the warp. Returns false on abort. */
template <typename Poll, typename Describe>
__device__ __forceinline__ bool warp_wait(const kernel_state &state, Poll poll, Describe describe)
{
    for (spin_timeout timeout;;) {
        bool is_over = poll();
        if (__all_sync(whole_warp, is_over))
            return true;
        if (__any_sync(whole_warp, !is_over && timeout.should_abort(state, describe)))
            return false;
    }
}

/* Waits for peers that may be writing this rank's buffers, before a kernel returns them to the
 * caller. An abort does not end this wait: each thread waits until `has_stopped` holds or
 * the process of its `writer`, a rank within the node, has ended. */
template <typename Poll>
__device__ __forceinline__ void warp_wait_for_writers(const kernel_state &state, uint32_t writer,
                                                      Poll has_stopped, stall own)
{
    bool is_over = false;
#pragma unroll 1
    for (spin_timeout timeout; !__all_sync(whole_warp, is_over = is_over || has_stopped());)
        if (!is_over && timeout.should_abort(state, [&] { return own; }))
            is_over = ptx::load_relaxed(&state.status->dead_peers[writer / 64]) >> writer % 64 & 1;
}

/* Reports to the host that the peer sent the signature `theirs` for this call. One thread is
 * enough. */
__device__ __forceinline__ void report_mismatch(const kernel_state &state, stall mine,
                                                chorale_signature theirs)
{
    if (atomicAdd(&state.counters->mismatches, 1) == 0) {
        state.status->mismatched_peer = mine.peer;
        state.status->mine = mine.call;
        state.status->theirs = theirs;
        chorale_semaphore_fence();
        chorale_semaphore_set(&state.status->has_mismatch, 1);
    }
}

/* Holds the stream of a failed call until the host releases it. */
__device__ __forceinline__ void hold_stream(const kernel_state &state, stall mine)
{
    ptx::store_relaxed(&state.status->is_held, 1);
    for (spin_timeout timeout; !timeout.should_abort(state, [=] { return mine; });)
        __nanosleep(1000);
}

/* Reports a mismatch, and holds the stream until the host releases it. */
static __device__ __noinline__ void hold_on_mismatch(kernel_state state, stall mine,
                                                     chorale_signature theirs)
{
    report_mismatch(state, mine, theirs);
    hold_stream(state, mine);
}

/* Whether every thread of the warp has the signature that it expects. On a mismatch, it returns
 * only once the host has released it. */
template <typename Describe>
__device__ __forceinline__ bool warp_check_signatures(const kernel_state &state,
                                                      chorale_signature theirs,
                                                      chorale_signature mine, Describe describe)
{
    bool differs = !chorale_signature_equal(mine, theirs);
    if (differs)
        hold_on_mismatch(state, describe(), theirs);
    return !__any_sync(whole_warp, differs);
}

#endif
