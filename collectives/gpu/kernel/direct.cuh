/* A block's side of the protocol in collectives/exec/direct.h, which runs a call on the peers'
 * buffers with no staging. Each function is for one warp, whose thread p deals with the
 * node's rank p. */
#ifndef COLLECTIVES_GPU_KERNEL_DIRECT_CUH
#define COLLECTIVES_GPU_KERNEL_DIRECT_CUH

#include "collectives/gpu/kernel/args.h"
#include "collectives/gpu/wait.cuh"

/* `IsOneNode` saves the register for the peer's rank in the job. */
template <bool IsOneNode>
class direct_warp
{
  public:
    __device__ __forceinline__ explicit direct_warp(const call_args &args)
        : args(args), peer(thread_in_warp()), is_peer(peer < args.size && peer != args.rank),
          link(load_link(&args.node_links[is_peer ? peer : 0]))
    {
    }

    /* O1 to O3. Returns whether the call goes direct, with the peer's addresses in `theirs`. */
    __device__ __forceinline__ bool negotiate(worker_state worker, uint64_t scale,
                                              buffer_addresses &theirs) const
    {
        const direct_call call = call_after(worker.calls, scale);
        chorale_lane opening = {};
        if (is_peer)
            opening =
                chorale_lane_open(&link, &args.lanes[args.opening_lane_class], blockIdx.x, false);
        buffer_addresses mine = {};
        if (!__all_sync(whole_warp,
                        (!is_peer || direct_translate(&call, &link, &mine)) && !worker.dead))
            return false;
        if (is_peer)
            direct_send_addresses(&call, &link, &mine);
        chorale_semaphore_fence_in_full();

        /* One peer may withdraw while another is awaited, so all are polled to the end. */
        peer_choice choice;
        bool all_offer =
            await_all(call,
                      [&] {
                          choice = is_peer ? direct_poll_peer(&call, &link, &opening) : PEER_DIRECT;
                          return __any_sync(whole_warp, choice == PEER_STAGED) ||
                                 choice == PEER_DIRECT;
                      }) &&
            __all_sync(whole_warp, choice == PEER_DIRECT);
        theirs = is_peer && all_offer ? direct_addresses_of(&call, &link)
                                      : buffer_addresses{call.signature, scale, 0, 0};
        if (all_offer &&
            __all_sync(whole_warp, chorale_signature_equal(theirs.signature, call.signature)))
            return true;
        withdraw(call);
        warp_check_signatures(args.state, theirs.signature, call.signature,
                              [&] { return describe(call); });
        return false;
    }

    /* O4 and O5, for the warp that has fenced the moves. */
    __device__ __forceinline__ void finish(uint64_t earlier_calls) const
    {
        const direct_call call = call_after(earlier_calls, 0);
        if (is_peer)
            direct_send_finish(&call, &link);
        if (!await_all(call, [&] { return !is_peer || direct_has_finished(&call, &link); }))
            withdraw(call);
        else if (blockIdx.x == 0 && peer == 0)
            atomicAdd(reinterpret_cast<unsigned long long *>(&args.state.counters->zero_copies), 1);
    }

    /* O6, for a block that touches no peer's buffer, and whose own no peer touches. */
    __device__ __forceinline__ void decline(uint64_t earlier_calls) const
    {
        const direct_call call = call_after(earlier_calls, 0);
        if (is_peer)
            direct_withdraw(&call, &link);
    }

    /* One poll of O8. Returns whether a peer has withdrawn, and if so its rank in the job. */
    __device__ __forceinline__ bool find_withdrawn(uint64_t earlier_calls, uint32_t &rank) const
    {
        const direct_call call = call_after(earlier_calls, 0);
        uint32_t gone = __ballot_sync(whole_warp, is_peer && !direct_has_addresses(&call, &link));
        rank = __shfl_sync(whole_warp, link.peer, gone ? __ffs(gone) - 1 : 0);
        return gone;
    }

    /* In place of finish(), if moves are left undone. */
    __device__ __forceinline__ void abandon(uint64_t earlier_calls) const
    {
        withdraw(call_after(earlier_calls, 0));
    }

  private:
    const call_args &args;
    const uint32_t peer;
    const bool is_peer;
    const chorale_link link;

    __device__ __forceinline__ direct_call call_after(uint64_t earlier_calls, uint64_t scale) const
    {
        return {args.direct_headers_offset,
                blockIdx.x,
                args.input,
                args.output,
                args.part_bytes,
                args.keys,
                signature_numbered(args.operands.signature, earlier_calls),
                earlier_calls,
                scale};
    }

    __device__ __forceinline__ stall describe(const direct_call &call) const
    {
        return {0, IsOneNode ? peer : link.peer, call.signature};
    }

    /* O6 and O7. */
    __device__ __forceinline__ void withdraw(const direct_call &call) const
    {
        if (is_peer)
            direct_withdraw(&call, &link);
        chorale_semaphore_fence_in_full();
        warp_wait_for_writers(
            args.state,
            [&] {
                return !is_peer || !direct_has_addresses(&call, &link) ||
                       direct_has_finished(&call, &link);
            },
            describe(call));
    }

    template <typename Poll>
    __device__ __forceinline__ bool await_all(const direct_call &call, Poll poll) const
    {
        return warp_wait(args.state, poll, [&] { return describe(call); });
    }
};

#endif
