/* A block's side of the protocol in collectives/exec/direct.h, which runs a call on the peers'
 * buffers with no staging. Each function is for one warp, whose thread p deals with the node's
 * ranks p, p + 32 and so on. */
#ifndef COLLECTIVES_GPU_KERNEL_DIRECT_CUH
#define COLLECTIVES_GPU_KERNEL_DIRECT_CUH

#include "collectives/gpu/kernel/args.h"
#include "collectives/gpu/wait.cuh"

/* For up to `Ranks` ranks. `IsOneNode` saves the register for the peer's rank in the job. */
template <bool IsOneNode, int Ranks>
class direct_warp
{
  public:
    static constexpr int turns = warp_turns(Ranks);

    __device__ __forceinline__ explicit direct_warp(const call_args &args) : args(args)
    {
#pragma unroll
        for (int i = 0; i < turns; i++)
            links[i] = load_link(&args.node_links[is_peer(i) ? warp_index(i) : 0]);
    }

    /* O1 to O3. Returns whether the call goes direct, with the peers' addresses in `theirs`. */
    __device__ __forceinline__ bool negotiate(worker_state worker, uint64_t scale,
                                              buffer_addresses (&theirs)[turns]) const
    {
        const direct_call call = call_after(worker.calls, scale);
        chorale_lane openings[turns] = {};
        buffer_addresses mine[turns] = {};
        bool is_mapped = !worker.dead;
        for_peers([&](int i) {
            openings[i] = chorale_lane_open(&links[i], &args.lanes[args.opening_lane_class],
                                            blockIdx.x, false);
            is_mapped &= direct_translate(&call, &links[i], &mine[i]);
        });
        if (!__all_sync(whole_warp, is_mapped))
            return false;
        for_peers([&](int i) { direct_send_addresses(&call, &links[i], &mine[i]); });
        chorale_semaphore_fence_in_full();

        /* One peer may withdraw while another is awaited, so all are polled to the end. */
        bool is_staged;
        int shown = 0;
        auto has_decided = [&] {
            bool is_direct = true;
            is_staged = false;
            for_peers([&](int i) {
                peer_choice choice = direct_poll_peer(&call, &links[i], &openings[i]);
                is_staged |= choice == PEER_STAGED;
                is_direct &= choice == PEER_DIRECT;
                shown = choice == PEER_DIRECT ? shown : i;
            });
            return (is_staged = __any_sync(whole_warp, is_staged)) || is_direct;
        };
        bool all_offer =
            warp_wait(args.state, has_decided, [&] { return describe(call, shown); }) && !is_staged;
        chorale_signature found;
#pragma unroll
        for (int i = 0; i < turns; i++) {
            theirs[i] = is_peer(i) && all_offer ? direct_addresses_of(&call, &links[i])
                                                : buffer_addresses{call.signature, scale, 0, 0};
            if (i == 0 || !chorale_signature_equal(theirs[i].signature, call.signature))
                found = theirs[i].signature, shown = i;
        }
        if (all_offer && __all_sync(whole_warp, chorale_signature_equal(found, call.signature)))
            return true;
        withdraw(call);
        warp_check_signatures(args.state, found, call.signature,
                              [&] { return describe(call, shown); });
        return false;
    }

    /* O4 and O5, for the warp that has fenced the moves. */
    __device__ __forceinline__ void finish(uint64_t earlier_calls) const
    {
        const direct_call call = call_after(earlier_calls, 0);
        for_peers([&](int i) { direct_send_finish(&call, &links[i]); });
        int late;
        auto have_finished = [&] {
            late = find_peer([&](int i) { return !direct_has_finished(&call, &links[i]); });
            return late < 0;
        };
        if (!warp_wait(args.state, have_finished, [&] { return describe(call, late); }))
            withdraw(call);
        else if (blockIdx.x == 0 && thread_in_warp() == 0)
            atomicAdd(reinterpret_cast<unsigned long long *>(&args.state.counters->zero_copies), 1);
    }

    /* O6, for a block that touches no peer's buffer, and whose own no peer touches. */
    __device__ __forceinline__ void decline(uint64_t earlier_calls) const
    {
        const direct_call call = call_after(earlier_calls, 0);
        for_peers([&](int i) { direct_withdraw(&call, &links[i]); });
    }

    /* One poll of O8. Returns whether a peer has withdrawn, and if so its rank in the job. */
    __device__ __forceinline__ bool find_withdrawn(uint64_t earlier_calls, uint32_t &rank) const
    {
        const direct_call call = call_after(earlier_calls, 0);
        int turn = find_peer([&](int i) { return !direct_has_addresses(&call, &links[i]); });
        uint32_t gone = __ballot_sync(whole_warp, turn >= 0);
        rank = __shfl_sync(whole_warp, job_rank(turn), gone ? __ffs(gone) - 1 : 0);
        return gone;
    }

    /* In place of finish(), if moves are left undone. */
    __device__ __forceinline__ void abandon(uint64_t earlier_calls) const
    {
        withdraw(call_after(earlier_calls, 0));
    }

  private:
    const call_args &args;
    chorale_link links[turns];

    __device__ __forceinline__ bool is_peer(int turn) const
    {
        return warp_index(turn) < args.size && warp_index(turn) != args.rank;
    }

    template <typename Body>
    __device__ __forceinline__ void for_peers(Body body) const
    {
#pragma unroll
        for (int i = 0; i < turns; i++)
            if (is_peer(i))
                body(i);
    }

    /* The turn of one of this thread's peers for which `holds` does, or -1. */
    template <typename Holds>
    __device__ __forceinline__ int find_peer(Holds holds) const
    {
        int found = -1;
        for_peers([&](int i) { found = holds(i) ? i : found; });
        return found;
    }

    __device__ __forceinline__ uint32_t job_rank(int turn) const
    {
        uint32_t rank = IsOneNode ? warp_index(0) : links[0].peer;
#pragma unroll
        for (int i = 1; i < turns; i++)
            rank = i == turn ? links[i].peer : rank;
        return rank;
    }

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

    __device__ __forceinline__ stall describe(const direct_call &call, int turn) const
    {
        return {0, job_rank(turn), call.signature};
    }

    /* O6 and O7. */
    __device__ __forceinline__ void withdraw(const direct_call &call) const
    {
        for_peers([&](int i) { direct_withdraw(&call, &links[i]); });
        chorale_semaphore_fence_in_full();
#pragma unroll
        for (int i = 0; i < turns; i++)
            warp_wait_for_writers(
                args.state, warp_index(i),
                [&] {
                    return !is_peer(i) || !direct_has_addresses(&call, &links[i]) ||
                           direct_has_finished(&call, &links[i]);
                },
                describe(call, i));
    }
};

#endif
