/* A block's side of direct.h. Each function is for one warp, whose thread p deals with rank p. */
#ifndef COLLECTIVES_KERNEL_DIRECT_CUH
#define COLLECTIVES_KERNEL_DIRECT_CUH

#include "collectives/kernel/enqueue.cuh"

class direct_warp
{
  public:
    __device__ __forceinline__ direct_warp(const pipeline_args &args, const walk &way,
                                           uint64_t earlier_calls)
        : args(args), call{way,
                           args.channels,
                           args.mailboxes_offset,
                           args.input,
                           args.output,
                           args.keys,
                           signature_numbered(args.operands.signature, earlier_calls),
                           earlier_calls,
                           load_scale(args.operands)},
          peer(move_queue::lane()), is_peer(peer < args.size && peer != args.rank),
          link(args.links[is_peer ? peer : 0])
    {
    }

    /* O1 to O3. Returns whether the call goes direct, with the peer's offer in `theirs`. */
    __device__ __forceinline__ bool negotiate(offer &theirs) const
    {
        offer mine = {call.signature, call.scale, 0, 0};
        theirs = mine;
        if (!__all_sync(whole_warp, !is_peer || direct_draft(&call, &link, &mine)))
            return false;
        if (is_peer)
            direct_send_offer(&call, &link, &mine);
        answer answer = is_peer ? ANSWER_NONE : ANSWER_OFFER;
        bool all_answered = await_all([&] {
            if (answer == ANSWER_NONE)
                answer = direct_poll_answer(&call, &link, &theirs);
            return answer != ANSWER_NONE;
        });
        bool differs = !chorale_signature_equal(call.signature, theirs.signature);
        if (differs)
            hold_on_mismatch(args.home, {0, peer, call.signature}, theirs.signature);
        return __all_sync(whole_warp, all_answered && answer == ANSWER_OFFER && !differs);
    }

    __device__ __forceinline__ void dispatch(move_queue &queue, const offer &theirs) const
    {
        const step own_step = *direct_step(&args.plan);
        tiling coarse = args.tiling;
        coarse.slice_bytes = DIRECT_SLICE_BYTES;
        queue.scales[peer] = theirs.scale;
        walk way = call.walk;
        way.tiling = &coarse;
        const move_outline outline(way, own_step, {});
        auto terminal_of = [&](leg leg, uint64_t own, uint64_t peers, cursor cursor) {
            uint64_t tile = leg.kind == LEG_LANE ? peers + outline.own.start : own;
            return terminal{leg.kind == LEG_NOTHING ? LEG_NOTHING : LEG_BUFFER,
                            chorale_address(tile + cursor.offset),
                            {}};
        };
        for (cursor cursor = {}; !cursor_is_done(cursor, &coarse);) {
            enqueue(
                queue, args.operands, own_step,
                terminal_of(outline.from, args.input + outline.own.input, theirs.source, cursor),
                terminal_of(outline.to, args.output + outline.own.output, theirs.sink, cursor),
                stint_span(&way, &outline.own, cursor).bytes);
            cursor_advance(&cursor, &own_step, &coarse, outline.items);
        }
    }

    /* O4 and O5, for the warp that has fenced the moves. */
    __device__ __forceinline__ void finish() const
    {
        if (is_peer)
            direct_send_finish(&call, &link);
        if (await_all([&] { return !is_peer || direct_has_finished(&call, &link); }) &&
            blockIdx.x == 0 && peer == 0)
            args.home.tallies->zero_copies++;
    }

  private:
    const pipeline_args &args;
    const direct_call call;
    const uint32_t peer;
    const bool is_peer;
    const chorale_link link;

    template <typename Poll>
    __device__ __forceinline__ bool await_all(Poll poll) const
    {
        return warp_awaits(args.home, poll, [&] { return stall{0, peer, call.signature}; });
    }
};

#endif
