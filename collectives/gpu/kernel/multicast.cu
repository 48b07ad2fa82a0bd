/* The multicast kernel; multicast.h gives its protocol. A rank sends and receives each byte of an
 * allreduce about once, where lanes move nearly twice that. */
#include <chorale/device/multimem.cuh>

#include "collectives/gpu/kernel/multicast.h"
#include "collectives/gpu/wait.cuh"

namespace
{

using chorale::vector_bytes;
namespace multimem = chorale::multimem;

/* A block's barriers with the other ranks. Every thread makes each call, and thread p deals with
 * rank p. */
class block_barrier
{
  public:
    __device__ __forceinline__ block_barrier(const multicast_args &args, uint64_t earlier_calls)
        : call(args.call), signature(signature_numbered(call.operands.signature, earlier_calls))
    {
        if (threadIdx.x >= call.size || threadIdx.x == call.rank)
            return;
        chorale_link link = load_link(&call.links[threadIdx.x]);
        local =
            reinterpret_cast<multicast_barrier *>(link.inbox + args.barriers_offset) + blockIdx.x;
        remote =
            reinterpret_cast<multicast_barrier *>(link.outbox + args.barriers_offset) + blockIdx.x;
        count = local->count;
    }

    /* The first barrier, which exchanges signatures and offers. A thread with no peer gets `mine`
     * as `theirs`. Like sync(), it returns false on abort. */
    __device__ __forceinline__ bool open(multicast_addresses mine, multicast_addresses &theirs)
    {
        if (remote) {
            remote->signature = signature;
            remote->addresses = mine;
        }
        theirs = mine;
        offered_at = mine.source || mine.sink ? count + 1 : 0;
        return run_barrier([&] {
            if (local)
                theirs = local->addresses;
            return local ? local->signature : signature;
        });
    }

    __device__ __forceinline__ bool sync()
    {
        return run_barrier([&] { return signature; });
    }

  private:
    const call_args &call;
    const chorale_signature signature;
    multicast_barrier *local = nullptr, *remote = nullptr;
    uint64_t count = 0;
    uint64_t offered_at = 0; /* the count of the first barrier, if that carried an offer */

    __device__ __forceinline__ stall describe() const { return {0, threadIdx.x, signature}; }

    __device__ __forceinline__ bool has_peers() const
    {
        return threadIdx.x / warp_size * warp_size < call.size;
    }

    /* M1 and M2, for the warps that have peers. A peer may be one barrier ahead. Returns false on
     * abort, or once any warp has found that a peer has withdrawn. */
    __device__ __forceinline__ bool arrive_and_wait(uint32_t &is_refused)
    {
        ptx::fence_aliases(); /* M1 */
        chorale_semaphore_fence();
        count++;
        if (remote) {
            chorale_semaphore_set(&remote->arrived, count);
            local->count = count;
        }
        bool is_offering = count == offered_at, stops = false;
        if (is_offering)
            chorale_semaphore_fence_in_full();
        auto is_over = [&] {
            bool has_arrived = !local || chorale_semaphore_read(&local->arrived) >= count;
            if (is_offering && local && has_withdrawn())
                ptx::shared_store_release(&is_refused, true);
            stops = is_offering && __any_sync(whole_warp, ptx::shared_load_acquire(&is_refused));
            return has_arrived || stops;
        };
        return warp_wait(call.state, is_over, [&] { return describe(); }) && !stops; /* M2 */
    }

    __device__ __forceinline__ bool has_withdrawn() const
    {
        return chorale_semaphore_read(&local->withdrawn) == offered_at;
    }

    __device__ __forceinline__ void withdraw() const
    {
        if (remote)
            chorale_semaphore_set(&remote->withdrawn, offered_at); /* M3 */
        chorale_semaphore_fence_in_full();
        auto has_stopped = [&] {
            return !local || chorale_semaphore_read(&local->arrived) != offered_at ||
                   !(local->addresses.source | local->addresses.sink) || has_withdrawn();
        };
        warp_wait_for_writers(call.state, threadIdx.x, has_stopped, describe()); /* M4 */
    }

    /* `read` gives the signature that the thread's peer has sent. */
    template <typename Read>
    __device__ __forceinline__ bool run_barrier(Read read)
    {
        __shared__ uint32_t is_refused;
        if (threadIdx.x == 0)
            is_refused = false;
        __syncthreads(); /* M1 */
        bool has_passed = !has_peers() || arrive_and_wait(is_refused);
        const chorale_signature found = has_passed ? read() : signature;
        bool differs = !chorale_signature_equal(found, signature);
        if (!__syncthreads_or(!has_passed || differs)) /* M2 */
            return true;
        if (offered_at && has_peers())
            withdraw();
        if (differs)
            report_mismatch(call.state, describe(), found);
        if (local) /* as any failed call does; after an abort this returns at once */
            hold_stream(call.state, describe());
        __syncthreads();
        return false;
    }
};

/* The warps that do one phase. */
struct phase_crew {
    uint32_t thread, threads;
};

constexpr uint32_t half_threads = MULTICAST_THREADS / 2;

__device__ __forceinline__ phase_crew whole_block()
{
    return {threadIdx.x, MULTICAST_THREADS};
}

/* One slice of this block's tile of a part. */
struct slice {
    uint64_t in_message, in_copy;
    uint32_t bytes;

    __device__ __forceinline__ slice(const multicast_args &args, uint32_t part, uint32_t index)
    {
        const tiling &tiles = args.call.tiling;
        const flat_plan &shape = args.flat_plan;
        uint64_t part_start = part * shape.part_bytes, tile_start = blockIdx.x * tiles.tile_bytes;
        uint64_t in_tile = uint64_t{index} * tiles.slice_bytes;
        uint64_t part_bytes =
            chorale_bytes_within(part_start, shape.part_bytes, shape.message_bytes);
        uint64_t tile_bytes = chorale_bytes_within(tile_start, tiles.tile_bytes, part_bytes);
        in_message = part_start + tile_start + in_tile;
        in_copy = args.slots_offset + uint64_t{2 * blockIdx.x + index % 2} * args.half_bytes +
                  part * tiles.slice_bytes;
        bytes = static_cast<uint32_t>(chorale_bytes_within(in_tile, tiles.slice_bytes, tile_bytes));
    }
};

/* The part that this rank owns, or a number past the last part if it owns none. */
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
__device__ __forceinline__ void copy_slices(const multicast_args &args, uint32_t index,
                                            phase_crew crew = whole_block())
{
    const call_args &call = args.call;
    if (!(Stages ? args.flat_plan.reduces : args.flat_plan.broadcasts))
        return;
    bool has_own_part = !args.flat_plan.reduces && call.input == call.output;
    uint32_t units = (slice(args, 0, index).bytes + UNIT_BYTES - 1) / UNIT_BYTES;
#pragma unroll 1
    for (uint32_t unit = crew.thread / warp_size; unit < args.flat_plan.parts * units;
         unit += crew.threads / warp_size) {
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

/* The owner's work on one slice. `from` is a multicast address if the call reduces, and `to` if all
 * ranks get the result. Multicast addresses are accessed in whole vectors, and the user's buffer in
 * grains; see vector.cuh. */
struct owner_work {
    char *from, *to;
    uint32_t bytes;
    bool broadcasts;
    phase_crew crew;
};

/* `load` fills a vector, given its share of a buffer. */
template <int Vectors, int Grain, typename Load>
__device__ __forceinline__ void move_vectors(const owner_work &work, Load load)
{
    using share = chorale::share<uint4, Grain>;
    const uint32_t stride = work.crew.threads * vector_bytes;
#pragma unroll 1
    for (uint32_t first = work.crew.thread * vector_bytes; first < work.bytes;
         first += Vectors * stride) {
        uint4 values[Vectors] = {};
#pragma unroll
        for (int i = 0; i < Vectors; i++)
            if (uint32_t at = first + i * stride; at < work.bytes)
                load(share{at, Grain, work.bytes}, values[i]);
#pragma unroll
        for (int i = 0; i < Vectors; i++) {
            uint32_t at = first + i * stride;
            if (!work.broadcasts)
                share{at, Grain, work.bytes}.store(chorale::place{work.to, ptx::cache_policy(true)},
                                                   values[i]);
            else if (at < work.bytes)
                multimem::store(work.to + at, values[i]);
        }
    }
}

/* `bits` joins the address and size of the user's side by `|`. */
template <typename Load>
__device__ __forceinline__ void move_in_grains(const owner_work &work, uint32_t bits, Load load)
{
    if (bits % vector_bytes == 0)
        move_vectors<8, vector_bytes>(work, load);
    else if (bits % 4 == 0)
        move_vectors<2, 4>(work, load);
    else
        move_vectors<1, 1>(work, load);
}

template <chorale_type Type>
__device__ __forceinline__ void move_sums(const owner_work &work)
{
    move_in_grains(
        work, work.broadcasts ? 0 : chorale::low_bits(work.to) | work.bytes,
        [&](auto share, uint4 &sum) { sum = multimem::load_sum<Type>(work.from + share.first); });
}

__device__ __forceinline__ void run_owner(const multicast_args &args, uint32_t index,
                                          bool is_direct, multicast_addresses addresses)
{
    const flat_plan &shape = args.flat_plan;
    if (own_part(args) >= shape.parts)
        return;
    const slice piece(args, own_part(args), index);
    auto in_all = [&](uint64_t offered) {
        return args.all + (is_direct ? offered + piece.in_message : piece.in_copy);
    };
    const owner_work work = {shape.reduces ? in_all(addresses.source)
                                           : chorale_address(args.call.input + piece.in_message),
                             shape.broadcasts
                                 ? in_all(addresses.sink)
                                 : chorale_address(args.call.output + piece.in_message),
                             piece.bytes,
                             shape.broadcasts,
                             {threadIdx.x, is_direct ? MULTICAST_THREADS : half_threads}};
    if (!shape.reduces)
        move_in_grains(work, chorale::low_bits(work.from) | work.bytes,
                       [&](auto share, uint4 &value) {
                           share.load(chorale::place{work.from, ptx::cache_policy(true)}, value);
                       });
    else if (args.call.operands.type == CHORALE_FLOAT32)
        move_sums<CHORALE_FLOAT32>(work);
    else if (args.call.operands.type == CHORALE_BFLOAT16)
        move_sums<CHORALE_BFLOAT16>(work);
    else
        move_sums<CHORALE_FLOAT16>(work);
}

/* Makes this block's offer. Only one thread reads the windows, because one may close at any
 * time. */
__device__ __forceinline__ multicast_addresses make_addresses(const multicast_args &args)
{
    __shared__ multicast_addresses addresses;
    const call_args &call = args.call;
    if (!call.may_go_direct)
        return {};
    if (threadIdx.x == 0) {
        uint64_t source = chorale_window_translate(args.windows, call.keys.input, call.input);
        uint64_t sink = chorale_window_translate(args.windows, call.keys.output, call.output);
        bool is_whole = (source || !args.flat_plan.reduces) && (sink || !args.flat_plan.broadcasts);
        addresses = is_whole ? multicast_addresses{source, sink} : multicast_addresses{};
    }
    __syncthreads();
    return addresses;
}

enum call_mode { MODE_ABORTED, MODE_STAGED, MODE_DIRECT };

/* Agrees on the mode with the peers. Unless the call goes direct, all ranks have staged their first
 * slice afterwards. */
__device__ __forceinline__ call_mode open_call(const multicast_args &args, block_barrier &barrier,
                                               multicast_addresses mine)
{
    bool may_go_direct = mine.source || mine.sink;
    if (!may_go_direct)
        copy_slices<true>(args, 0);
    multicast_addresses theirs;
    if (!barrier.open(mine, theirs))
        return MODE_ABORTED;
    if (!__syncthreads_or(theirs.source != mine.source || theirs.sink != mine.sink))
        return may_go_direct ? MODE_DIRECT : MODE_STAGED;
    if (!args.flat_plan.reduces)
        return MODE_STAGED;
    if (may_go_direct)
        copy_slices<true>(args, 0);
    return barrier.sync() ? MODE_STAGED : MODE_ABORTED;
}

/* The stores of P1 and P2 in output_progress.h. The barriers have their fences. */
__device__ __forceinline__ void tell_progress(const multicast_args &args, uint32_t slices)
{
    if (args.progress && threadIdx.x < PROGRESS_STEPS)
        ptx::store_relaxed(&args.progress[blockIdx.x].of_step[threadIdx.x], slices);
}

__device__ __forceinline__ void run(const multicast_args &args)
{
    const call_args &call = args.call;
    const worker_state worker = load_worker_state(call.state);
    __syncthreads(); /* all have read the state before it changes */
    if (worker.dead)
        return;
    if (threadIdx.x == MULTICAST_THREADS - 1) {
        call.state.workers[blockIdx.x].calls = worker.calls + 1;
        log_one_way_call(call, worker.calls);
    }
    block_barrier barrier(args, worker.calls);
    const multicast_addresses addresses = make_addresses(args);
    tell_progress(args, 0);
    const call_mode mode = open_call(args, barrier, addresses);
    if (mode == MODE_ABORTED)
        return;
    if (args.progress)
        ptx::let_next_kernel_start();
    const auto slices =
        static_cast<uint32_t>((call.tiling.tile_bytes - 1) / call.tiling.slice_bytes + 1);
#pragma unroll 1
    for (uint32_t index = 0; index < slices; index++) {
        if (mode == MODE_DIRECT || threadIdx.x < half_threads) {
            run_owner(args, index, mode == MODE_DIRECT, addresses);
        } else {
            const phase_crew crew = {threadIdx.x - half_threads, half_threads};
            if (index > 0)
                copy_slices<false>(args, index - 1, crew);
            ptx::barrier_wait(1,
                              half_threads); /* the next slice goes where the collected one was */
            copy_slices<true>(args, index + 1, crew);
        }
        if (mode == MODE_STAGED && !barrier.sync())
            return;
        tell_progress(args, index);
    }
    if (mode == MODE_STAGED)
        copy_slices<false>(args, slices - 1);
    else if (barrier.sync() && blockIdx.x == 0 && threadIdx.x == 0)
        atomicAdd(reinterpret_cast<unsigned long long *>(&call.state.counters->zero_copies), 1);
}

} // namespace

extern "C" __global__ void __launch_bounds__(MULTICAST_THREADS, 1)
    chorale_multicast(const __grid_constant__ multicast_args args)
{
    run(args);
}

/* The self-test, with a thread for each row. It has no waits: the hosts synchronise before and
 * after it. */
extern "C" __global__ void chorale_multicast_self_test(const __grid_constant__ self_test_args args)
{
    char *place = args.all + (threadIdx.x * args.size + args.rank) * vector_bytes;
    uint4 value = {args.bits[0], args.bits[1], args.bits[2], args.bits[3]};
    ptx::fence_aliases();
    if (threadIdx.x == SELF_TEST_FLOAT32)
        value = multimem::load_sum<CHORALE_FLOAT32>(place);
    else if (threadIdx.x == SELF_TEST_BFLOAT16)
        value = multimem::load_sum<CHORALE_BFLOAT16>(place);
    else if (threadIdx.x == SELF_TEST_FLOAT16)
        value = multimem::load_sum<CHORALE_FLOAT16>(place);
    multimem::store(place, value);
    ptx::fence_aliases();
    chorale_semaphore_fence();
}
