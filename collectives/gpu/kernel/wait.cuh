/* A kernel's side of watch.h. */
#ifndef COLLECTIVES_GPU_KERNEL_WAIT_CUH
#define COLLECTIVES_GPU_KERNEL_WAIT_CUH

#include "collectives/gpu/kernel/args.h"

namespace ptx = chorale::ptx;

constexpr uint32_t warp_size = 32;
constexpr uint32_t whole_warp = 0xffffffffu;

__device__ __forceinline__ uint32_t thread_in_warp()
{
    return threadIdx.x % warp_size;
}

/* Between two polls of shared memory. */
__device__ __forceinline__ void pause_briefly()
{
    __nanosleep(20);
}

__device__ __forceinline__ worker_state read_worker_state(const kernel_home &home)
{
    ulonglong2 raw = ptx::load_relaxed(reinterpret_cast<ulonglong2 *>(&home.workers[blockIdx.x]));
    return {raw.x, static_cast<uint32_t>(raw.y), static_cast<uint32_t>(raw.y >> 32)};
}

/* For a kernel's first touch of global memory. */
__device__ __forceinline__ worker_state load_worker_state(const kernel_home &home)
{
    ptx::await_previous_kernel();
    return read_worker_state(home);
}

/* Only the host writes these, so a kernel that has started early may read one, past its L1. */
__device__ __forceinline__ chorale_link load_link(const chorale_link *from)
{
    const ulonglong2 *halves = reinterpret_cast<const ulonglong2 *>(from);
    ulonglong2 raw[] = {ptx::load_relaxed(halves), ptx::load_relaxed(halves + 1)};
    chorale_link link;
    static_assert(sizeof link == sizeof raw);
    memcpy(&link, raw, sizeof link);
    return link;
}

/* For one thread of each block. */
__device__ __forceinline__ void note_rooted_call(const call_args &call, uint64_t earlier_calls)
{
    if (blockIdx.x == 0 && call.is_rooted)
        call_log_write(&call.home.watch->call_log, earlier_calls,
                       signature_numbered(call.operands.signature, earlier_calls));
}

/* Whom a thread is waiting for. */
struct stall {
    uint32_t place, peer; /* the place is an index into `stalls` */
    chorale_signature call;
};

/* Out of line, to keep it out of the way of the polling loops. Returns whether to give up. */
static __device__ __noinline__ bool consult_host(watch *watch, worker_state *worker, stall stall,
                                                 uint64_t waited_ns)
{
    constexpr uint64_t millisecond = 1000000, worth_reporting_ns = 10 * millisecond;
    if (waited_ns > worth_reporting_ns) {
        ptx::store_relaxed(&watch->stalled_call.count, stall.call.count);
        ptx::store_relaxed(&watch->stalled_call.tag, signature_unnumbered(stall.call).tag);
        if (blockIdx.x == 0)
            ptx::store_relaxed(&watch->first_block_tag, stall.call.tag);
        ptx::store_relaxed(&watch->stalls[stall.place], waited_ns / millisecond << 32 | stall.peer);
        if (blockIdx.x == 0 && signature_is_numbered(stall.call)) { /* a peer may have refused it */
            uint64_t calls = worker->calls,
                     has_counted = (calls + 1 - (stall.call.tag >> TAG_SEQUENCE_SHIFT)) % 2;
            call_log_write(&watch->call_log, calls - has_counted, stall.call);
        }
    }
    if (!ptx::load_relaxed(&watch->released))
        return false;
    worker->dead = true;
    return true;
}

/* Every wait in a kernel asks one of these after each poll that fails. */
class patience
{
  public:
    /* `describe` returns a stall, and is seldom called. */
    template <typename Describe>
    __device__ __forceinline__ bool runs_out(const kernel_home &home, Describe describe)
    {
        if (++polls % polls_per_consultation)
            return false;
        uint64_t now = ptx::clock_ns();
        since_ns = since_ns ? since_ns : now;
        return consult_host(home.watch, &home.workers[blockIdx.x], describe(), now - since_ns);
    }

  private:
    static constexpr uint32_t polls_per_consultation = 1024;
    uint32_t polls = 0;
    uint64_t since_ns = 0;
};

/* Waits until `poll` holds in every thread of the warp. Returns false if it gave up. */
template <typename Poll, typename Describe>
__device__ __forceinline__ bool warp_awaits(const kernel_home &home, Poll poll, Describe describe)
{
    for (patience patience;;) {
        bool is_over = poll();
        if (__all_sync(whole_warp, is_over))
            return true;
        if (__any_sync(whole_warp, !is_over && patience.runs_out(home, describe)))
            return false;
    }
}

/* The wait before a kernel gives back buffers that peers may be writing. No release ends it: each
 * thread waits until `has_let_go` holds or the process of its peer has ended. */
template <typename Poll>
__device__ __forceinline__ void warp_awaits_letting_go(const kernel_home &home, Poll has_let_go,
                                                       stall own)
{
    bool is_over = false;
#pragma unroll 1
    for (patience patience; !__all_sync(whole_warp, is_over = is_over || has_let_go());)
        if (!is_over && patience.runs_out(home, [&] { return own; }))
            is_over = ptx::load_relaxed(&home.watch->dead_peers) >> own.peer & 1;
}

/* Tells the host that the peer sent `theirs` for this call. One thread is enough. */
__device__ __forceinline__ void report_mismatch(const kernel_home &home, stall mine,
                                                chorale_signature theirs)
{
    if (atomicAdd(&home.tallies->mismatches, 1) == 0) {
        home.watch->mismatched_peer = mine.peer;
        home.watch->mine = mine.call;
        home.watch->theirs = theirs;
        chorale_semaphore_fence();
        chorale_semaphore_set(&home.watch->has_mismatch, 1);
    }
}

/* The same, and then it holds until released. */
static __device__ __noinline__ void hold_on_mismatch(kernel_home home, stall mine,
                                                     chorale_signature theirs)
{
    report_mismatch(home, mine, theirs);
    for (patience patience; !patience.runs_out(home, [=] { return mine; });)
        __nanosleep(1000);
}

/* Whether every thread of the warp has got the signature that it expects. If not, it holds first.
 */
template <typename Describe>
__device__ __forceinline__ bool warp_agrees(const kernel_home &home, chorale_signature theirs,
                                            chorale_signature mine, Describe describe)
{
    bool differs = !chorale_signature_equal(mine, theirs);
    if (differs)
        hold_on_mismatch(home, describe(), theirs);
    return !__any_sync(whole_warp, differs);
}

#endif
