/* What the kernels that send a collective as packets have in common; see packet.h. A call's packets
 * to one peer begin with a head, each of whose words is one pair of packets. Its ranges are dealt
 * to the blocks in rows of one warp. */
#ifndef COLLECTIVES_GPU_KERNEL_PACKET_BOX_CUH
#define COLLECTIVES_GPU_KERNEL_PACKET_BOX_CUH

#include "collectives/gpu/accumulator.cuh"
#include "collectives/gpu/kernel/args.h"
#include "collectives/gpu/wait.cuh"

enum : uint32_t { count_pair, tag_pair, scale_pair, offer_pair, head_pairs };

__device__ __forceinline__ chorale_packet_pair pair_of(uint64_t word, uint32_t flag)
{
    return chorale_packet_make(make_uint2(word, word >> 32), flag);
}

__device__ __forceinline__ uint64_t word_of(chorale_packet_pair pair)
{
    uint2 payload = chorale_packet_payload(pair);
    return uint64_t{payload.y} << 32 | payload.x;
}

/* Where this block's next call lies in a box. */
__device__ __forceinline__ uint32_t half_offset_of(const worker_state &worker, uint32_t half_bytes)
{
    return (2 * blockIdx.x + worker.packet_calls % 2) * half_bytes;
}

/* One block's packets of one call. */
struct packet_halves {
    const packet_job &job;
    const packet_boxes *boxes;
    chorale_signature signature; /* numbered */
    uint32_t flag, half_offset;

    __device__ __forceinline__ chorale_packet_pair *in(uint32_t peer, uint32_t index) const
    {
        return reinterpret_cast<chorale_packet_pair *>(boxes[peer].in + half_offset) + index;
    }

    __device__ __forceinline__ chorale_packet_pair *out(uint32_t peer, uint32_t index) const
    {
        return reinterpret_cast<chorale_packet_pair *>(boxes[peer].out + half_offset) + index;
    }

    /* Waits for one pair of packets from a peer. Returns false on abort. */
    __device__ __forceinline__ bool await_word(uint32_t peer, uint32_t index, uint64_t &word) const
    {
        for (spin_timeout timeout;;) {
            chorale_packet_pair pair = chorale_packet_peek(in(peer, index));
            word = word_of(pair);
            if (chorale_packet_has_arrived(pair, flag))
                return true;
            if (timeout.should_abort(job.state, [&] {
                    return stall{index >= head_pairs, peer, signature};
                }))
                return false;
        }
    }

    /* For a warp: waits for all heads, and returns whether they are of this call. `parts` is needed
     * only if its counts are variable. */
    __device__ __forceinline__ bool check_heads(const packet_parts *parts) const
    {
        bool ok = true;
        for (uint32_t peer = thread_in_warp(); ok && peer < job.size; peer += warp_size) {
            if (peer == job.rank)
                continue;
            chorale_signature mine = signature_of_part(signature,
                                                       parts ? parts[peer].received_bytes : 0),
                              theirs;
            ok = await_word(peer, count_pair, theirs.count) &&
                 await_word(peer, tag_pair, theirs.tag);
            if (ok && !chorale_signature_equal(mine, theirs)) {
                hold_on_mismatch(job.state, {0, peer, mine}, theirs);
                ok = false;
            }
        }
        return __all_sync(whole_warp, ok);
    }

    /* For the whole block. A fence must follow, before the next call lets a peer write here. */
    __device__ __forceinline__ void scrub() const
    {
        __syncthreads();
#pragma unroll 1
        for (uint32_t p = 0; p < job.size; p++)
            if (p != job.rank)
                chorale_packet_scrub(in(p, 0), job.half_bytes, threadIdx.x, blockDim.x);
    }
};

/* For the last thread of a block, once all have read its state. The late peers check the call's
 * signature, and the log lets the host compare it with theirs if they wait elsewhere. */
static __device__ __noinline__ void run_ahead(const kernel_state &state, uint64_t earlier_calls,
                                              chorale_signature signature)
{
    state.workers[blockIdx.x].is_ahead = true;
    if (blockIdx.x == 0)
        call_log_write(&state.status->call_log, earlier_calls, signature);
}

/* For all of a block that is ahead, before it opens the call with this signature. Read the state
 * again afterwards. A peer that is through this call, as in a fused one, may have replaced its
 * head. */
static __device__ __noinline__ void catch_up(const packet_job &job, const packet_boxes *boxes,
                                             worker_state worker, chorale_signature signature)
{
    const uint32_t last = --worker.packet_calls;
    const packet_halves halves = {job, boxes, signature, 0, half_offset_of(worker, job.half_bytes)};
    auto has_opened = [&](uint32_t peer) {
        chorale_packet_pair head = chorale_packet_peek(halves.in(peer, tag_pair));
        return chorale_packet_has_arrived(head, chorale_packet_flag(last)) ||
               chorale_packet_has_arrived(head, chorale_packet_flag(last + 2));
    };
    bool ok = !worker.dead;
    for (uint32_t peer = threadIdx.x; peer < job.size; peer += blockDim.x)
        for (spin_timeout timeout; ok && peer != job.rank && !has_opened(peer);)
            ok = !timeout.should_abort(job.state, [&] { return stall{0, peer, signature}; });
    __syncthreads();
    if (threadIdx.x == 0) { /* the packet kernel has counted the call already */
        worker_state &stored = job.state.workers[blockIdx.x];
        stored.calls = worker.calls;
        stored.packet_calls = last + 1;
        stored.is_ahead = false;
    }
    __syncthreads();
}

/* Of a batch, the ranks for which `place_of` has a unit. */
template <int Batch, typename PlaceOf>
__device__ __forceinline__ uint32_t ranks_with_unit(PlaceOf place_of)
{
    uint32_t ranks = 0;
#pragma unroll
    for (int p = 0; p < Batch; p++)
        ranks |= place_of(p).exists() << p;
    return ranks;
}

/* Holds the accumulator of any format from one batch of ranks to the next. */
struct partial_result {
    uint32_t words[PACKET_UNIT_BYTES];
};

/* Reduces the units of the ranks from `first` on, and sets `result` in the last batch. Unless
 * `IsWide`, that is the only one, and more than half full. */
template <typename Format, bool IsWide, int Batch>
__device__ __forceinline__ void reduce_batch(uint32_t any_op, uint32_t divisor, uint32_t first,
                                             uint32_t ranks, const uint2 (&values)[Batch],
                                             const uint64_t *scales, partial_result &partial,
                                             uint2 &result)
{
    accumulator<Format, uint2> total;
    static_assert(sizeof total <= sizeof partial);
    with_op<Format>(any_op, [&](uint32_t op) {
        if (first) {
            memcpy(static_cast<void *>(&total), &partial, sizeof total);
            total.add(op, values[0], scales[first]);
        } else {
            total.start(op, values[0], scales[0]);
        }
#pragma unroll
        for (int p = 1; p < Batch; p++)
            if ((!IsWide && p <= Batch / 2) || first + p < ranks)
                total.add(op, values[p], scales[first + p]);
    });
    if (IsWide && first + Batch < ranks)
        memcpy(&partial, &total, sizeof total);
    else
        total.finish(divisor, result);
}

#endif
