/* How any number of GPU threads post to one queue of nic_queue.h. Each does this:
 *
 *   N1 Wait until the link is connected.
 *   N2 Reserve entries, and wait until their previous requests have completed.
 *   N3 Write the requests, and fence.
 *   N4 Wait until `written` reaches its first entry, so that all earlier requests are in place.
 *   N5 Ring the doorbell, and pass `written` on. Ringing takes two fences, during which no other
 *      thread can. So if another has reserved since, leave it to that one, and wait until it has.
 *
 * `written` moves by atomics, so that each N3 reaches every later N4 with no fence between.
 * A queue pair's writes land in order, so a semaphore that follows its bytes needs nothing more. */
#ifndef CHORALE_DEVICE_DETAIL_NIC_POST_CUH
#define CHORALE_DEVICE_DETAIL_NIC_POST_CUH

#include "nic_queue.h"
#include "spin_timer.cuh"

namespace chorale::detail
{

/* Whoever reaches a multiple of this rings in any case. It is well below any window. */
constexpr uint64_t nic_ring_interval = 16;

constexpr uint32_t nic_sleep_ns = 10000; /* less than a window's requests take */

/* The host's words that end a wait, and that take a report of a long one. */
struct nic_watch {
    const uint64_t *abort;
    uint64_t *stall; /* milliseconds << 32 | peer */
};

/* Returns false on abort. */
template <typename Poll>
__device__ __forceinline__ bool nic_await(const chorale_nic_queue *queue, nic_watch watch,
                                          Poll poll)
{
    constexpr uint64_t millisecond = 1000000;
    for (spin_timer timer; !poll();) {
        if (!timer.count_poll())
            continue;
        uint64_t waited_ms = timer.waited_ns() / millisecond;
        if (waited_ms > 10)
            ptx::store_relaxed(watch.stall, waited_ms << 32 | queue->peer);
        if (ptx::load_relaxed(watch.abort))
            return false;
    }
    return true;
}

__device__ __forceinline__ bool nic_await_connection(chorale_nic_queue *queue, nic_watch watch)
{
    if (ptx::load_acquire(&queue->is_connected))
        return true;
    const chorale_nic_status *status = queue->status;
    if (!nic_await(queue, watch, [=] { return ptx::load_acquire(&status->is_connected); }))
        return false;
    ptx::store_relaxed(&queue->peer_inbox, ptx::load_relaxed(&status->peer_inbox));
    ptx::store_relaxed(&queue->peer_key, ptx::load_relaxed(&status->peer_key));
    ptx::fence();
    ptx::store_relaxed(&queue->is_connected, 1);
    return true;
}

__device__ __forceinline__ uint64_t nic_read(const unsigned long long &counter)
{
    return ptx::load_acquire(reinterpret_cast<const uint64_t *>(&counter));
}

/* Whether the first `count` requests have completed. The completions are across the bus, so it
 * looks up that of `tried` requests, which may be more, and `completed` keeps what is known. One
 * has only 16 bits of its index, so a request that is yet to be rung for is not looked up. */
__device__ __forceinline__ bool nic_has_completed(chorale_nic_queue *queue, uint64_t count,
                                                  uint64_t tried)
{
    int64_t missing = static_cast<int64_t>(count - nic_read(queue->completed));
    if (missing <= 0)
        return true;
    if (tried <= nic_read(queue->rung) && chorale_nic_poll(queue, tried - 1) == CHORALE_NIC_DONE) {
        ptx::fence();
        atomicMax(&queue->completed, tried);
        return true;
    }
    /* Thousands of threads may wait here, and their polls would slow those ahead. */
    if (missing > queue->window)
        __nanosleep(nic_sleep_ns);
    return false;
}

/* N5, for the thread whose turn it is. */
__device__ __forceinline__ void nic_hand_over(chorale_nic_queue *queue, uint64_t begin,
                                              uint64_t end, uint64_t last)
{
    if (begin / nic_ring_interval != end / nic_ring_interval || nic_read(queue->reserved) == end) {
        if (nic_read(queue->rung) != begin) /* it also releases the requests of those that wait */
            ptx::fence();
        ptx::store_relaxed(&queue->status->posted, end);
        if (queue->doorbell)
            chorale_nic_ring(queue, queue->doorbell, end, last);
        ptx::fence();
        atomicMax(&queue->rung, end);
    }
    atomicAdd(&queue->written, end - begin);
}

/* Posts `copy` unless it has no bytes, and then `signal` unless it has no address. The queue must
 * be connected. It returns false on abort.
 *
 * All steps are in one loop. A thread that had left a loop would wait long for the rest of its
 * warp, which may be waiting in that loop for it. */
__device__ __forceinline__ bool nic_post(chorale_nic_queue *queue, nic_watch watch,
                                         chorale_nic_request copy, chorale_nic_request signal)
{
    uint64_t count = (copy.bytes != 0) + (signal.remote != 0), last = 0;
    uint64_t begin = atomicAdd(&queue->reserved, count), end = begin + count; /* N2 */
    uint64_t needed = end - queue->window, tried = end - queue->window / 2;
    return nic_await(queue, watch, [&] {
        if (!last && nic_has_completed(queue, needed, tried)) { /* N3 */
            if (copy.bytes)
                last = chorale_nic_write_request(queue, begin, copy);
            if (signal.remote)
                last = chorale_nic_write_request(queue, end - 1, signal);
            ptx::fence();
        }
        tried = needed;
        if (last && nic_read(queue->written) == begin) /* N4 */
            nic_hand_over(queue, begin, end, last);
        return nic_read(queue->rung) >= end;
    });
}

/* Copies to or from the peer's memory, and then sets a semaphore there. Both are by offset. */
struct nic_transfer {
    uint8_t opcode;
    uint32_t bytes; /* may be 0 */
    uint64_t local, offset;
    bool signals;
    uint64_t semaphore_offset, value;
};

__device__ __forceinline__ bool nic_post(chorale_nic_route route, nic_watch watch,
                                         nic_transfer transfer)
{
    chorale_nic_queue *queue = route.queue;
    if (!nic_await_connection(queue, watch)) /* N1 */
        return false;
    if (!route.peer_start) {
        route.peer_start = ptx::load_relaxed(&queue->peer_inbox);
        route.peer_key = static_cast<uint32_t>(ptx::load_relaxed(&queue->peer_key));
    }
    return nic_post(queue, watch,
                    {transfer.local, route.peer_start + transfer.offset, transfer.bytes, route.key,
                     route.peer_key, transfer.opcode, 0},
                    {transfer.value,
                     transfer.signals ? route.peer_start + transfer.semaphore_offset : 0, 0, 0,
                     route.peer_key, CHORALE_NIC_WRITE, CHORALE_NIC_FENCE});
}

/* Waits for all requests that have been posted so far. */
__device__ __forceinline__ bool nic_quiet(chorale_nic_queue *queue, nic_watch watch)
{
    uint64_t count = nic_read(queue->rung);
    return nic_await(queue, watch, [=] { return nic_has_completed(queue, count, count); });
}

} // namespace chorale::detail

#endif
