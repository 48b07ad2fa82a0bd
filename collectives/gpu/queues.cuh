/* Polls a group's send queues, or its receive queues, in a kernel. A queue is the transfers of one
 * direction with one peer; see collectives/exec/transfers.h.
 *
 * One queue is timed at a time, and the next only once that queue has moved. So traffic with one
 * peer cannot hide a stuck wait for another. */
#ifndef COLLECTIVES_GPU_QUEUES_CUH
#define COLLECTIVES_GPU_QUEUES_CUH

#include "collectives/gpu/transfer_args.h"
#include "collectives/gpu/wait.cuh"

__device__ __forceinline__ transfer_work work_of(const transfer_args &args)
{
    return {args.links, &args.layout,  &args.sink, &args.state.counters->zero_copies,
            blockIdx.x, args.refusals, false,      false};
}

__device__ __forceinline__ stall stall_of(const transfer_args &args, const transfer &given,
                                          bool sends)
{
    const transfer_work work = work_of(args);
    const transfer counted = transfer_counted(&work, given, sends);
    return {sends, counted.peer, signature_directed(transfer_signature(&counted), sends)};
}

/* Reports a receive whose send differs. The receive stays blocked, and so holds its stream. */
static __device__ __noinline__ void report_if_mismatched(const transfer_args &args,
                                                         const transfer &receive)
{
    const transfer_work work = work_of(args);
    const transfer counted = transfer_counted(&work, receive, false);
    chorale_signature theirs;
    if (transfer_is_mismatched(&work, &counted, &theirs))
        report_mismatch(args.state, stall_of(args, receive, false), theirs);
}

enum poll_outcome { ALL_DONE, TIMED_QUEUE_MOVED, TIMED_QUEUE_BLOCKED };

template <bool Sends, bool HasNetwork = true>
class queue_poller
{
  public:
    uint32_t timed = 0; /* the first unfinished queue from this index of the list on is timed */

    __device__ __forceinline__ queue_poller(const transfer_args &args, const transfer *list,
                                            queue_state *states)
        : args(args), list(list), states(states)
    {
    }

    __device__ __forceinline__ bool has_one_queue() const
    {
        return first() < end() && list[first()].queue_end == end();
    }

    /* Advances each queue once, and calls `on_move` with the peer of each queue that moved. */
    template <typename OnMove>
    __device__ __forceinline__ poll_outcome poll(chorale_crew crew, OnMove on_move,
                                                 bool is_alone = false)
    {
        transfer_work work = work_of(args);
        work.is_alone = is_alone;
        work.is_all_mapped = !HasNetwork;
        bool is_done = true, has_seen_timed = false, is_blocked = false;
        for (uint32_t head = first(); head < end(); head = list[head].queue_end) {
            if (!is_unfinished(head))
                continue;
            chorale_tile_state state =
                queue_advance(crew, &work, &list[head], &states[list[head].queue], Sends).state;
            bool has_moved = state == CHORALE_TILE_MOVING || state == CHORALE_TILE_DONE;
            if (has_moved)
                on_move(list[head].peer);
            is_done &= !is_unfinished(head);
            if (head >= timed && !has_seen_timed) {
                has_seen_timed = true;
                is_blocked = !has_moved;
                timed = has_moved ? list[head].queue_end : head;
            }
        }
        if (!has_seen_timed || timed == end())
            timed = 0;
        return is_done ? ALL_DONE : is_blocked ? TIMED_QUEUE_BLOCKED : TIMED_QUEUE_MOVED;
    }

    /* Describes the timed queue's wait, and checks the receives for mismatches. For one thread,
     * after TIMED_QUEUE_BLOCKED. */
    __device__ __forceinline__ stall describe() const
    {
        for (uint32_t head = first(); !Sends && head < end(); head = list[head].queue_end)
            if (is_unfinished(head) && !states[list[head].queue].pieces_moved)
                report_if_mismatched(args, list[current(head)]);
        return stall_of(args, list[current(timed)], Sends);
    }

    /* Withdraws the buffers that unfinished sends have exposed. For one thread. */
    __device__ __forceinline__ void give_up() const
    {
        const transfer_work work = work_of(args);
        for (uint32_t head = first(); Sends && head < end(); head = list[head].queue_end)
            queue_withdraw(&work, &list[head], &states[list[head].queue]);
        chorale_semaphore_fence_in_full();
    }

  private:
    const transfer_args &args;
    const transfer *const list;
    queue_state *const states;

    __device__ __forceinline__ uint32_t first() const { return Sends ? 0 : args.send_count; }

    __device__ __forceinline__ uint32_t end() const { return Sends ? args.send_count : args.count; }

    __device__ __forceinline__ uint32_t current(uint32_t head) const
    {
        return head + states[list[head].queue].finished;
    }

    __device__ __forceinline__ bool is_unfinished(uint32_t head) const
    {
        return current(head) < list[head].queue_end;
    }
};

#endif
