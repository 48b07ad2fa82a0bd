/* Runs an outline through the switch, as multicast.h describes. A rank then sends and receives each
 * byte of an allreduce about once, where lanes take nearly twice that. */
#include <chorale/device/multimem.cuh>

#include "collectives/gpu/kernel/multicast.h"
#include "collectives/gpu/kernel/wait.cuh"

static_assert(MAX_FAN <= warp_size, "one warp musters with all ranks");

namespace
{

using chorale::vector_bytes;
namespace multimem = chorale::multimem;

/* A block's musters. Every thread makes each call, and thread p deals with rank p. */
class roll
{
  public:
    __device__ __forceinline__ roll(const multicast_args &args, uint64_t earlier_calls)
        : call(args.call), signature(signature_numbered(call.operands.signature, earlier_calls))
    {
        if (threadIdx.x >= call.size || threadIdx.x == call.rank)
            return;
        chorale_link link = load_link(&call.links[threadIdx.x]);
        near = reinterpret_cast<muster *>(link.inbox + args.barriers_offset) + blockIdx.x;
        far = reinterpret_cast<muster *>(link.outbox + args.barriers_offset) + blockIdx.x;
        count = near->count;
    }

    /* These two return false if the block has given up. With no peer, `theirs` is `mine`. */
    __device__ __forceinline__ bool open(multicast_offer mine, multicast_offer &theirs)
    {
        if (far) {
            far->signature = signature;
            far->offer = mine;
        }
        theirs = mine;
        offered_at = mine.source || mine.sink ? count + 1 : 0;
        return gather([&] {
            if (near)
                theirs = near->offer;
            const chorale_signature found = near ? near->signature : signature;
            if (offered_at && !__all_sync(whole_warp, chorale_signature_equal(found, signature)))
                withdraw();
            return warp_agrees(call.home, found, signature, [&] { return waiting(); });
        });
    }

    __device__ __forceinline__ bool meet()
    {
        return gather([] { return true; });
    }

  private:
    const call_args &call;
    const chorale_signature signature;
    muster *near = nullptr, *far = nullptr;
    uint64_t count = 0;
    uint64_t offered_at = 0; /* the count of the first muster, if that has had an offer */

    __device__ __forceinline__ stall waiting() const { return {0, threadIdx.x, signature}; }

    /* For the first warp. A peer may be one muster ahead. */
    __device__ __forceinline__ bool trade()
    {
        ptx::fence_aliases(); /* M1 */
        chorale_semaphore_fence();
        count++;
        if (far) {
            chorale_semaphore_set(&far->arrived, count);
            near->count = count;
        }
        bool is_offering = count == offered_at, is_refused = false;
        if (is_offering)
            chorale_semaphore_fence_in_full();
        auto has_come = [&] {
            bool has_arrived = !near || chorale_semaphore_read(&near->arrived) >= count;
            is_refused = is_offering && __any_sync(whole_warp, near && has_withdrawn());
            return has_arrived || is_refused;
        };
        if (warp_awaits(call.home, has_come, [&] { return waiting(); }) && !is_refused) /* M2 */
            return true;
        if (offered_at)
            withdraw();
        if (is_refused) /* it holds its stream, as any failed call does */
            warp_awaits(
                call.home, [&] { return !near; }, [&] { return waiting(); });
        return false;
    }

    __device__ __forceinline__ bool has_withdrawn() const
    {
        return chorale_semaphore_read(&near->withdrawn) == offered_at;
    }

    __device__ __forceinline__ void withdraw() const
    {
        if (far)
            chorale_semaphore_set(&far->withdrawn, offered_at); /* M3 */
        chorale_semaphore_fence_in_full();
        auto has_let_go = [&] {
            return !near || chorale_semaphore_read(&near->arrived) != offered_at ||
                   !(near->offer.source | near->offer.sink) || has_withdrawn();
        };
        warp_awaits_letting_go(call.home, has_let_go, waiting()); /* M4 */
    }

    template <typename Check>
    __device__ __forceinline__ bool gather(Check check)
    {
        __syncthreads(); /* M1 */
        bool gives_up = threadIdx.x < warp_size && !(trade() && check());
        return !__syncthreads_or(gives_up); /* M2 */
    }
};

/* One slice of this block's tile of a part. */
struct slice {
    uint64_t in_message, in_copy;
    uint32_t bytes;

    __device__ __forceinline__ slice(const multicast_args &args, uint32_t part, uint32_t index)
    {
        const tiling &cut = args.call.tiling;
        const flat_plan &shape = args.flat_plan;
        uint64_t part_start = part * shape.part_bytes, tile_start = blockIdx.x * cut.tile_bytes;
        uint64_t in_tile = uint64_t{index} * cut.slice_bytes;
        uint64_t part_bytes =
            chorale_bytes_within(part_start, shape.part_bytes, shape.message_bytes);
        uint64_t tile_bytes = chorale_bytes_within(tile_start, cut.tile_bytes, part_bytes);
        in_message = part_start + tile_start + in_tile;
        in_copy = uint64_t{2 * blockIdx.x + index % 2} * args.half_bytes + part * cut.slice_bytes;
        bytes = static_cast<uint32_t>(chorale_bytes_within(in_tile, cut.slice_bytes, tile_bytes));
    }
};

/* Past the last part if this rank owns none. */
__device__ __forceinline__ uint32_t own_part(const multicast_args &args)
{
    return args.call.rank - args.flat_plan.first_owner;
}

/* Out of line, because it is most of the kernel's code and has five callers. */
__device__ __noinline__ void copy_unit(chorale_end from, chorale_end to, uint32_t bytes)
{
    chorale_crew_copy({thread_in_warp(), warp_size, 0}, from, to, bytes);
}

/* Stages or collects a slice of every part, in units that are dealt to the warps. */
template <bool Stages>
__device__ __forceinline__ void copy_slices(const multicast_args &args, uint32_t index)
{
    const call_args &call = args.call;
    if (!(Stages ? args.flat_plan.reduces : args.flat_plan.spreads))
        return;
    bool has_own_part = !args.flat_plan.reduces && call.input == call.output;
    uint32_t units = (slice(args, 0, index).bytes + UNIT_BYTES - 1) / UNIT_BYTES;
#pragma unroll 1
    for (uint32_t unit = threadIdx.x / warp_size; unit < args.flat_plan.parts * units;
         unit += MULTICAST_THREADS / warp_size) {
        uint32_t part = unit / units, at = unit % units * UNIT_BYTES;
        const slice piece(args, part, index);
        if (at >= piece.bytes || (has_own_part && part == own_part(args)))
            continue;
        chorale_end user = {
            chorale_address((Stages ? call.input : call.output) + piece.in_message + at), false};
        chorale_end copy = {args.own + piece.in_copy + at, true};
        copy_unit(Stages ? user : copy, Stages ? copy : user,
                  static_cast<uint32_t>(chorale_bytes_within(at, UNIT_BYTES, piece.bytes)));
    }
}

/* `from` is a multicast address if the call folds, and `to` if it spreads. Those are used in whole
 * vectors, and the user's buffer in grains. */
struct service {
    char *from, *to;
    uint32_t bytes;
    bool spreads;
};

/* `load` fills a vector, given its share of a buffer. */
template <int Vectors, int Grain, typename Load>
__device__ __forceinline__ void serve_vectors(const service &work, Load load)
{
    using share = chorale::share<uint4, Grain>;
    constexpr uint32_t stride = MULTICAST_THREADS * vector_bytes;
#pragma unroll 1
    for (uint32_t first = threadIdx.x * vector_bytes; first < work.bytes;
         first += Vectors * stride) {
        uint4 values[Vectors] = {};
#pragma unroll
        for (int i = 0; i < Vectors; i++)
            if (uint32_t at = first + i * stride; at < work.bytes)
                load(share{at, Grain, work.bytes}, values[i]);
#pragma unroll
        for (int i = 0; i < Vectors; i++) {
            uint32_t at = first + i * stride;
            if (!work.spreads)
                share{at, Grain, work.bytes}.store(chorale::place{work.to, ptx::cache_policy(true)},
                                                   values[i]);
            else if (at < work.bytes)
                multimem::store(work.to + at, values[i]);
        }
    }
}

/* `bits` joins the address and size of the user's side by `|`. */
template <typename Load>
__device__ __forceinline__ void serve_in_grains(const service &work, uint32_t bits, Load load)
{
    if (bits % vector_bytes == 0)
        serve_vectors<4, vector_bytes>(work, load);
    else if (bits % 4 == 0)
        serve_vectors<2, 4>(work, load);
    else
        serve_vectors<1, 1>(work, load);
}

template <chorale_type Type>
__device__ __forceinline__ void serve_sums(const service &work)
{
    serve_in_grains(
        work, work.spreads ? 0 : chorale::low_bits(work.to) | work.bytes,
        [&](auto share, uint4 &sum) { sum = multimem::load_sum<Type>(work.from + share.first); });
}

__device__ __forceinline__ void serve(const multicast_args &args, uint32_t index, bool is_direct,
                                      multicast_offer offer)
{
    const flat_plan &shape = args.flat_plan;
    if (own_part(args) >= shape.parts)
        return;
    const slice piece(args, own_part(args), index);
    auto in_all = [&](uint64_t offered) {
        return args.all + (is_direct ? offered + piece.in_message : piece.in_copy);
    };
    const service work = {
        shape.reduces ? in_all(offer.source) : chorale_address(args.call.input + piece.in_message),
        shape.spreads ? in_all(offer.sink) : chorale_address(args.call.output + piece.in_message),
        piece.bytes, shape.spreads};
    if (!shape.reduces)
        serve_in_grains(work, chorale::low_bits(work.from) | work.bytes,
                        [&](auto share, uint4 &value) {
                            share.load(chorale::place{work.from, ptx::cache_policy(true)}, value);
                        });
    else if (args.call.operands.type == CHORALE_FLOAT32)
        serve_sums<CHORALE_FLOAT32>(work);
    else if (args.call.operands.type == CHORALE_BFLOAT16)
        serve_sums<CHORALE_BFLOAT16>(work);
    else
        serve_sums<CHORALE_FLOAT16>(work);
}

/* One thread looks, because a window may close at any time. */
__device__ __forceinline__ multicast_offer draft_offer(const multicast_args &args)
{
    __shared__ multicast_offer offer;
    const call_args &call = args.call;
    if (!call.offers)
        return {};
    if (threadIdx.x == 0) {
        uint64_t source = chorale_window_translate(args.windows, call.keys.input, call.input);
        uint64_t sink = chorale_window_translate(args.windows, call.keys.output, call.output);
        bool is_whole = (source || !args.flat_plan.reduces) && (sink || !args.flat_plan.spreads);
        offer = is_whole ? multicast_offer{source, sink} : multicast_offer{};
    }
    __syncthreads();
    return offer;
}

enum course { GIVES_UP, GOES_STAGED, GOES_DIRECT };

/* Unless the call goes direct, all ranks have staged their first slice afterwards. */
__device__ __forceinline__ course open_call(const multicast_args &args, roll &ranks,
                                            multicast_offer mine)
{
    bool offers = mine.source || mine.sink;
    if (!offers)
        copy_slices<true>(args, 0);
    multicast_offer theirs;
    if (!ranks.open(mine, theirs))
        return GIVES_UP;
    if (!__syncthreads_or(theirs.source != mine.source || theirs.sink != mine.sink))
        return offers ? GOES_DIRECT : GOES_STAGED;
    if (!args.flat_plan.reduces)
        return GOES_STAGED;
    if (offers)
        copy_slices<true>(args, 0);
    return ranks.meet() ? GOES_STAGED : GIVES_UP;
}

__device__ __forceinline__ void run(const multicast_args &args)
{
    const call_args &call = args.call;
    const worker_state state = load_worker_state(call.home);
    __syncthreads(); /* all have read the state before it changes */
    if (state.dead)
        return;
    if (threadIdx.x == MULTICAST_THREADS - 1) {
        call.home.workers[blockIdx.x].calls = state.calls + 1;
        note_rooted_call(call, state.calls);
    }
    roll ranks(args, state.calls);
    const multicast_offer offer = draft_offer(args);
    const course way = open_call(args, ranks, offer);
    if (way == GIVES_UP)
        return;
    const auto slices =
        static_cast<uint32_t>((call.tiling.tile_bytes - 1) / call.tiling.slice_bytes + 1);
#pragma unroll 1
    for (uint32_t index = 0; index < slices; index++) {
        serve(args, index, way == GOES_DIRECT, offer);
        if (way == GOES_DIRECT)
            continue;
        if (index > 0)
            copy_slices<false>(args, index - 1);
        __syncthreads(); /* the next slice goes where that one was */
        copy_slices<true>(args, index + 1);
        if (!ranks.meet())
            return;
    }
    if (way == GOES_STAGED)
        copy_slices<false>(args, slices - 1);
    else if (ranks.meet() && blockIdx.x == 0 && threadIdx.x == 0)
        atomicAdd(reinterpret_cast<unsigned long long *>(&call.home.tallies->zero_copies), 1);
}

} // namespace

extern "C" __global__ void __launch_bounds__(MULTICAST_THREADS, 1)
    chorale_multicast(const __grid_constant__ multicast_args args)
{
    run(args);
}

/* A thread for each row. It waits for nobody: the hosts meet before and after it. */
extern "C" __global__ void
chorale_multicast_trial(const __grid_constant__ multicast_trial_args args)
{
    char *place = args.all + (threadIdx.x * args.size + args.rank) * vector_bytes;
    uint4 value = {args.bits[0], args.bits[1], args.bits[2], args.bits[3]};
    ptx::fence_aliases();
    if (threadIdx.x == TRIAL_FLOAT32)
        value = multimem::load_sum<CHORALE_FLOAT32>(place);
    else if (threadIdx.x == TRIAL_BFLOAT16)
        value = multimem::load_sum<CHORALE_BFLOAT16>(place);
    else if (threadIdx.x == TRIAL_FLOAT16)
        value = multimem::load_sum<CHORALE_FLOAT16>(place);
    multimem::store(place, value);
    ptx::fence_aliases();
    chorale_semaphore_fence();
}
