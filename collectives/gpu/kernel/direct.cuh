/* A block's side of the protocol in collectives/exec/direct.h, which runs a call on the peers'
 * buffers with no staging. Each function is for one warp, whose thread p deals with rank p. */
#ifndef COLLECTIVES_GPU_KERNEL_DIRECT_CUH
#define COLLECTIVES_GPU_KERNEL_DIRECT_CUH

#include "collectives/gpu/kernel/args.h"
#include "collectives/gpu/wait.cuh"

class direct_warp
{
  public:
    __device__ __forceinline__ explicit direct_warp(const call_args &args)
        : args(args), peer(thread_in_warp()), is_peer(peer < args.size && peer != args.rank),
          link(load_link(&args.links[is_peer ? peer : 0]))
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
        warp_check_signatures(args.state, theirs.signature, call.signature, [&] {
            return stall{0, peer, call.signature};
        });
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

    /* O6 and O7. */
    __device__ __forceinline__ void withdraw(const direct_call &call) const
    {
        if (is_peer)
            direct_withdraw(&call, &link);
        chorale_semaphore_fence_in_full();
        warp_wait_for_writers(args.state,
                              [&] {
                                  return !is_peer || !direct_has_addresses(&call, &link) ||
                                         direct_has_finished(&call, &link);
                              },
                              {0, peer, call.signature});
    }

    template <typename Poll>
    __device__ __forceinline__ bool await_all(const direct_call &call, Poll poll) const
    {
        return warp_wait(args.state, poll, [&] { return stall{0, peer, call.signature}; });
    }
};

#endif
