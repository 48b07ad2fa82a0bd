/* The fused kernel runs several small collectives as one call of packet.h, whose rows are those of
 * their parts laid end to end. Peers may have grouped their calls otherwise, so block 0 first
 * agrees on that with them:
 *
 *   G1 In place of a head, it sends each peer an offer: a digest of the calls' signatures.
 *   G2 It waits until every peer has made the same offer, or one has made another or sent a head.
 *   G3 It passes that verdict to the other blocks.
 *
 * A rank sends a head only if it has made no offer or has seen a reason at G2, so all reach the
 * same verdict. Unless that is to fuse, the calls run one by one with the very packets that
 * packets.cu sends for them, which also shows any mismatch. An offer proves as much as a head
 * does: that the peer has finished its earlier calls. */
#include <chorale/device/detail/unit.cuh>

#include "collectives/gpu/kernel/packet_box.cuh"

namespace
{

using chorale::load_units, chorale::store_units, chorale::unit_place;

constexpr uint32_t row_warps = FUSED_THREADS / warp_size - 1; /* the last agrees with the peers */

enum verdict : uint32_t { UNDECIDED, FUSED, ONE_BY_ONE, ABORTED };

__device__ __forceinline__ bool is_last_warp()
{
    return threadIdx.x >= row_warps * warp_size;
}

/* A thread's unit of one row. If the call is split, each rank reduces a share of the part and then
 * sends it to all, and a row stands for the same row of every share. */
struct row_unit {
    const fused_call &call;
    uint32_t share_bytes;  /* 0 unless it is split */
    uint32_t offset, pair; /* within a part or share, and within a half */

    __device__ __forceinline__ unit_place input_for(uint32_t receiver, bool is_read) const
    {
        return place(call.hop.input, call.hop.input_has_parts, receiver, is_read);
    }

    __device__ __forceinline__ unit_place output_from(uint32_t sender, bool is_written) const
    {
        return place(call.hop.output, call.hop.output_has_parts, sender, is_written);
    }

  private:
    __device__ __forceinline__ unit_place place(const char *buffer, bool has_parts, uint32_t rank,
                                                bool is_used) const
    {
        uint32_t bytes = call.hop.part_bytes, start = rank * (has_parts ? bytes : share_bytes);
        if (share_bytes)
            bytes = min(share_bytes, bytes - min(start, bytes));
        return {buffer + start, is_used ? bytes : 0, offset};
    }
};

/* One block's part in one call of packet.h, which stands for calls [first, end) of the group. Each
 * thread carries the same units through every pass, so a call in place needs no barrier. */
template <int Batch, bool IsCommon>
class fused_calls
{
  public:
    __device__ __forceinline__ fused_calls(const fused_args &args, const packet_halves &halves,
                                           uint32_t first, uint32_t end, uint32_t workers)
        : args(args), halves(halves), first(first), end(end), workers(workers)
    {
    }

    /* Brings the first row's description and input into the caches. */
    __device__ __forceinline__ void prefetch() const
    {
        each_row([&](const row_unit &unit) {
            uint2 own[1];
            load_units(
                bits_of(unit),
                [&](int) { return unit.input_for(args.job.rank, unit.call.hop.input); }, own);
            ptx::need_now(own[0].x ^ own[0].y);
            return false;
        });
    }

    /* Returns false on abort. */
    __device__ __forceinline__ bool run() const
    {
        const uint32_t rank = args.job.rank;
        each_row([&](const row_unit &unit) {
            if (single_hop_includes(unit.call.hop.sender, rank))
                send(unit);
            return true;
        });
        bool ok = true;
#pragma unroll 1
        for (uint32_t collects = 0; ok && collects <= args.has_shares; collects++)
            ok = each_row([&](const row_unit &unit) {
                bool receives =
                    collects ? unit.share_bytes : single_hop_includes(unit.call.hop.receiver, rank);
                return !receives || receive(unit, collects);
            });
        return ok;
    }

  private:
    static constexpr uint32_t batch = Batch;
    const fused_args &args;
    const packet_halves &halves;
    const uint32_t first, end, workers;

    __device__ __forceinline__ bool is_fused() const
    {
        return end - first > 1;
    }

    static __device__ __forceinline__ uint32_t bits_of(const row_unit &unit)
    {
        const single_hop &hop = unit.call.hop;
        return IsCommon
                   ? 0
                   : chorale::low_bits(hop.input) | chorale::low_bits(hop.output) | hop.part_bytes;
    }

    __device__ __forceinline__ uint32_t call_with_row(uint32_t row) const
    {
        uint32_t found = first;
#pragma unroll
        for (uint32_t step = MAX_FUSED_CALLS / 2; step; step /= 2)
            if (found + step < end && args.first_rows[found + step] <= row)
                found += step;
        return found;
    }

    /* Stops once `body` returns false. */
    template <typename Body>
    __device__ __forceinline__ bool each_row(Body body) const
    {
#pragma unroll 1
        for (uint32_t index = threadIdx.x / warp_size;; index += row_warps) {
            uint32_t row = index * workers + blockIdx.x, number = first;
            if (is_last_warp() ||
                row >= (is_fused() ? args.first_rows[end] : args.calls[first].own_rows))
                return true;
            if (is_fused())
                row -= args.first_rows[number = call_with_row(row)];
            const fused_call &call = args.calls[number];
            if (!body({call, is_fused() || call.splits_alone ? call.share_bytes : 0,
                       row * CHORALE_PACKET_ROW_BYTES + thread_in_warp() * PACKET_UNIT_BYTES,
                       CHORALE_PACKET_HEAD_PAIRS + index * warp_size + thread_in_warp()}))
                return false;
        }
    }

    /* Of the batch that starts at `start`, the peers among `ranks`. */
    __device__ __forceinline__ uint32_t peers_among(uint32_t ranks, uint32_t start) const
    {
        auto bit = [=](uint32_t rank) { return rank - start < batch ? 1u << (rank - start) : 0; };
        uint32_t all = (1u << min(args.job.size - start, batch)) - 1;
        return (ranks == EVERY_RANK ? all : bit(ranks)) & ~bit(args.job.rank);
    }

    template <int N>
    __device__ __forceinline__ void store(uint32_t pair, uint32_t start, uint32_t peers,
                                          const uint2 (&values)[N]) const
    {
#pragma unroll
        for (uint32_t p = 0; p < batch; p++)
            ptx::store_relaxed_if(peers >> p & 1, halves.out(start + p, pair),
                                  chorale_packet_make(values[p % N], halves.flag));
    }

    __device__ __forceinline__ void send(const row_unit &unit) const
    {
#pragma unroll 1
        for (uint32_t start = 0; start < args.job.size; start += batch) {
            const uint32_t peers = peers_among(unit.call.hop.receiver, start);
            auto place_of = [&](int p) { return unit.input_for(start + p, peers >> p & 1); };
            uint2 values[batch];
            load_units(bits_of(unit), place_of, values);
            store(unit.pair, start, ranks_with_unit<batch>(place_of), values);
        }
    }

    /* Waits for a pair from some peers of a batch, polling them all at once. Other ranks give
     * `own`. */
    __device__ __forceinline__ bool await(uint32_t index, uint32_t start, uint32_t peers, uint2 own,
                                          uint2 (&values)[batch]) const
    {
        chorale_packet_pair pairs[batch];
        uint32_t missing = peers;
        auto poll = [&] {
#pragma unroll
            for (uint32_t p = 0; p < batch; p++)
                ptx::load_relaxed_if(missing >> p & 1, halves.in(start + p, index), pairs[p]);
#pragma unroll
            for (uint32_t p = 0; p < batch; p++)
                missing &= ~(chorale_packet_has_arrived(pairs[p], halves.flag) << p);
            return !missing;
        };
#pragma unroll
        for (chorale_packet_pair &pair : pairs)
            pair = {};
        bool ok = warp_wait(args.job.state, poll, [&] {
            return stall{1, start + __ffs(missing) - 1, halves.signature};
        });
#pragma unroll
        for (uint32_t p = 0; p < batch; p++)
            values[p] = peers >> p & 1 ? chorale_packet_payload(pairs[p]) : own;
        return ok;
    }

    /* `collects` is for the reduced shares of the other ranks. */
    __device__ __forceinline__ bool receive(const row_unit &unit, bool collects) const
    {
        const uint32_t size = args.job.size, rank = args.job.rank, senders = unit.call.hop.sender;
        const uint32_t share_pair = unit.pair + args.share_pairs;
        const bool reduces = unit.call.hop.reduces && !collects;
        const bool has_own = single_hop_includes(senders, rank) && !collects;
        /* The bound leaves out the code for a pre-multiplied sum, which alone reads the scales. */
        const uint32_t op = min(uint32_t{unit.call.op}, uint32_t{CHORALE_BXOR});
        [[maybe_unused]] __shared__ uint64_t no_scales[MAX_GPU_RANKS];
        uint2 own[1], result[1], values[batch];
        partial_result partial = {};
        load_units(
            bits_of(unit), [&](int) { return unit.input_for(rank, has_own); }, own);
#pragma unroll 1
        for (uint32_t start = 0; start < size; start += batch) {
            const uint32_t peers = peers_among(senders, start);
            auto place_of = [&](int p) {
                return unit.output_from(reduces ? rank : start + p,
                                        peers >> p & 1 || (start + p == rank && has_own));
            };
            if (!await(collects ? share_pair : unit.pair, start,
                       peers & ranks_with_unit<batch>(place_of), own[0], values))
                return false;
            auto combine = [&](auto format) {
                reduce_batch<decltype(format), true>(IsCommon ? CHORALE_SUM : op,
                                                     op == CHORALE_AVG ? size : 0, start, size,
                                                     values, no_scales, partial, result[0]);
            };
            if (reduces && IsCommon)
                with_common_format(unit.call.vector_type, combine);
            else if (reduces)
                with_format(unit.call.vector_type, combine);
            else
                store_units(bits_of(unit), place_of, values);
        }
        /* Any sooner, the next kernel could take multiprocessors that a peer on this GPU needs. */
        if (senders == EVERY_RANK && is_fused())
            ptx::let_next_kernel_start();
        if (!reduces)
            return true;
        const unit_place output = unit.output_from(rank, true);
#pragma unroll 1
        for (uint32_t start = 0; unit.share_bytes && start < size; start += batch)
            store(share_pair, start, output.exists() ? peers_among(EVERY_RANK, start) : 0, result);
        store_units(
            bits_of(unit), [&](int) { return output; }, result);
        return true;
    }
};

__device__ __forceinline__ void send_to_peers(const packet_halves &halves, uint32_t index,
                                              uint64_t word)
{
    for (uint32_t peer = thread_in_warp(); peer < halves.job.size; peer += warp_size)
        ptx::store_relaxed_if(peer != halves.job.rank, halves.out(peer, index),
                              pair_of(word, halves.flag));
}

/* G1 and G2, for one warp. */
__device__ __forceinline__ verdict negotiate(const packet_halves &halves, uint64_t offer)
{
    const packet_job &job = halves.job;
    send_to_peers(halves, offer_pair, offer);
    uint32_t late = 0;
    bool is_refused = false;
    auto has_decided = [&] {
        bool has_offers = true;
        for (uint32_t peer = thread_in_warp(); peer < job.size; peer += warp_size) {
            if (peer == job.rank)
                continue;
            chorale_packet_pair theirs = chorale_packet_peek(halves.in(peer, offer_pair));
            chorale_packet_pair head = chorale_packet_peek(halves.in(peer, tag_pair));
            bool has_offer = chorale_packet_has_arrived(theirs, halves.flag);
            is_refused |= chorale_packet_has_arrived(head, halves.flag) ||
                          (has_offer && word_of(theirs) != offer);
            has_offers &= has_offer;
            late = has_offer ? late : peer;
        }
        return (is_refused = __any_sync(whole_warp, is_refused)) || has_offers;
    };
    if (!warp_wait(job.state, has_decided, [&] { return stall{0, late, halves.signature}; }))
        return ABORTED;
    return is_refused ? ONE_BY_ONE : FUSED;
}

/* G1 to G3, for one warp of each block, whose first thread gets the verdict. A block clears
 * its copy for the next launch. */
__device__ __forceinline__ verdict decide(const fused_args &args, const packet_halves &halves,
                                          const worker_state &worker)
{
    if (blockIdx.x == 0) {
        verdict found = worker.dead ? ABORTED : negotiate(halves, args.digest + worker.calls);
        for (uint32_t block = 1 + thread_in_warp(); block < gridDim.x; block += warp_size)
            ptx::store_relaxed(&args.verdicts[block], found);
        return found;
    }
    uint64_t found = UNDECIDED;
    while (thread_in_warp() == 0 && found == UNDECIDED) /* block 0's wait ends on abort */
        found = ptx::load_relaxed(&args.verdicts[blockIdx.x]);
    if (thread_in_warp() == 0)
        ptx::store_relaxed(&args.verdicts[blockIdx.x], UNDECIDED);
    return static_cast<verdict>(found);
}

__device__ __forceinline__ bool exchange_heads(const packet_halves &halves)
{
    if (!is_last_warp())
        return true;
    send_to_peers(halves, count_pair, halves.signature.count);
    send_to_peers(halves, tag_pair, halves.signature.tag);
    return halves.check_heads(nullptr);
}

template <int Batch, bool IsCommon>
__device__ __forceinline__ void run(const fused_args &args)
{
    using calls = fused_calls<Batch, IsCommon>;
    __shared__ packet_boxes boxes[MAX_GPU_RANKS];
    __shared__ verdict decided;
    if (threadIdx.x < args.job.size) {
        chorale_link link = load_link(&args.links[threadIdx.x]);
        boxes[threadIdx.x] = {link.inbox + args.packets_offset, link.outbox + args.packets_offset};
    }
    __syncthreads();
    worker_state worker = load_worker_state(args.job.state);
    auto halves_of = [&](const fused_call &call) {
        chorale_signature signature = {call.hop.part_bytes >> call.element_shift, call.tag};
        return packet_halves{args.job, boxes, signature_numbered(signature, worker.calls),
                             chorale_packet_flag(worker.packet_calls),
                             half_offset_of(worker, args.job.half_bytes)};
    };
    if (__builtin_expect(worker.is_ahead, false)) {
        catch_up(args.job, boxes, worker, halves_of(args.calls[0]).signature);
        worker = read_worker_state(args.job.state);
    }
    if (is_last_warp()) {
        verdict found = decide(args, halves_of(args.calls[0]), worker);
        if (thread_in_warp() == 0)
            decided = found;
    }
    calls(args, halves_of(args.calls[0]), 0, args.count, gridDim.x).prefetch();
    if (__syncthreads_or(worker.dead) || decided == ABORTED) {
        args.job.state.workers[blockIdx.x].dead = true;
        return;
    }
    const bool is_fused = decided == FUSED;
    if (is_fused && gridDim.x == 1) /* the peers' only blocks are running */
        ptx::let_next_kernel_start();
#pragma unroll 1
    for (uint32_t first = 0, end; first < args.count; first = end) {
        end = is_fused ? args.count : first + 1;
        const uint32_t workers = is_fused ? gridDim.x : args.calls[first].own_workers;
        const packet_halves halves = halves_of(args.calls[first]);
        if (blockIdx.x >= workers)
            continue;
        if ((!is_fused && __syncthreads_or(!exchange_heads(halves))) ||
            __syncthreads_or(!calls(args, halves, first, end, workers).run()))
            return;
        bool scrubs = chorale_packet_scrub_is_due(worker.packet_calls++, 2);
        worker.calls += end - first;
        if (threadIdx.x == 0) {
            args.job.state.workers[blockIdx.x].calls = worker.calls;
            args.job.state.workers[blockIdx.x].packet_calls = worker.packet_calls;
        }
        if (scrubs)
            halves.scrub();
        if (scrubs || !is_fused) { /* the next head lets the peers write the half before */
            ptx::fence();
            __syncthreads();
        }
    }
}

} // namespace

/* A small call's time goes on fetching code, so the common builds leave out all but aligned copies
 * and sums, and deal with fewer ranks at a time. */
#define FUSED_KERNEL(name, batch, is_common) \
    extern "C" __global__ void __launch_bounds__(FUSED_THREADS, 1) \
        chorale_##name(const __grid_constant__ fused_args args) \
    { \
        run<batch, is_common>(args); \
    }

FUSED_KERNEL(fused, CHORALE_PACKET_BATCH, false)
FUSED_KERNEL(common_fused_2, 2, true)
FUSED_KERNEL(common_fused_4, 4, true)
FUSED_KERNEL(common_fused_8, 8, true)
