/* The stream executor's kernels. None of them waits, and their threads never meet. */
#include "collectives/gpu/accumulator.cuh"
#include "collectives/gpu/copy_engine/flags.h"
#include "collectives/gpu/kernel/wait.cuh"

namespace
{

__device__ __forceinline__ bool sees_release(const mark_args &args)
{
    chorale_semaphore_fence_in_full();
    return chorale_semaphore_read(&args.home.watch->released);
}

__device__ __forceinline__ void note_call(const mark_args &args, chorale_signature call,
                                          uint64_t earlier_calls, uint64_t scale)
{
    args.ledger->scales[args.rank] = scale;
    chorale_semaphore_set(&args.sight->call.count, call.count);
    chorale_semaphore_set(&args.sight->call.tag, call.tag);
    call_log_write(&args.home.watch->call_log, earlier_calls, call);
}

template <typename Format, typename Packed>
__device__ __forceinline__ void reduce_range(const reduce_args &args, uint32_t start, uint32_t end)
{
    const uint32_t first = start + (blockIdx.x * blockDim.x + threadIdx.x) * sizeof(Packed);
    for (uint32_t at = first; at < end; at += gridDim.x * blockDim.x * sizeof(Packed)) {
        accumulator<Format, Packed> total;
        Packed value = *reinterpret_cast<const Packed *>(args.sources[0] + at);
        total.start(args.op, value, args.ledger->scales[0]);
        for (uint32_t rank = 1; rank < args.source_count; rank++) {
            value = *reinterpret_cast<const Packed *>(args.sources[rank] + at);
            total.add(args.op, value, args.ledger->scales[rank]);
        }
        total.finish(args.divisor, value);
        for (uint32_t sink = 0; sink < args.sink_count; sink++)
            *reinterpret_cast<Packed *>(args.sinks[sink] + at) = value;
    }
}

} // namespace

extern "C" __global__ void chorale_stamp(const __grid_constant__ mark_args args)
{
    ledger &ledger = *args.ledger;
    chorale_semaphore_set(&args.sight->is_sending, 1); /* A1 */
    if (sees_release(args)) {
        for (uint32_t peer = 0; peer < args.size; peer++)
            health_spoil(ledger.healths[peer], args.rank);
        return;
    }
    uint64_t scale = load_scale(args.operands), earlier_calls = ledger.calls[threadIdx.x]++;
    chorale_signature call = signature_numbered(args.operands.signature, earlier_calls);
    if (threadIdx.x == 0)
        note_call(args, call, earlier_calls, scale);
    if (threadIdx.x >= args.count)
        return;
    const auto &mark = args.marks[threadIdx.x];
    stamp &own = mark.porch->stamps[ledger.stamped[mark.lane_class][mark.peer]++ % 2];
    own = {signature_of_part(call, mark.part_bytes), scale}; /* C1 */
}

extern "C" __global__ void chorale_check(const __grid_constant__ mark_args args)
{
    if (threadIdx.x >= args.count)
        return;
    ledger &ledger = *args.ledger;
    const auto &mark = args.marks[threadIdx.x];
    const stamp &got = mark.porch->stamps[ledger.checked[mark.lane_class][mark.peer]++ % 2];
    chorale_signature theirs = {chorale_semaphore_peek(&got.signature.count),
                                chorale_semaphore_peek(&got.signature.tag)};
    chorale_signature mine = signature_of_part(args.operands.signature, mark.part_bytes);
    mine = signature_numbered(mine, ledger.calls[threadIdx.x] - 1);
    ledger.scales[mark.peer] = chorale_semaphore_peek(&got.scale);
    if (chorale_signature_equal(mine, theirs))
        return;
    /* After an abort at either end, the stamp may be an old one. */
    health *health = ledger.healths[args.rank];
    if (sees_release(args) || !bell_is_rung(&health->is_sound))
        return;
    report_mismatch(args.home, {0, mark.peer, mine}, theirs);
    health_spoil(health, mark.peer); /* C2 */
}

extern "C" __global__ void __launch_bounds__(REDUCE_THREADS)
    chorale_fold(const __grid_constant__ reduce_args args)
{
    static_assert(sizeof(uint4) == REDUCE_VECTOR_BYTES);
    with_format(args.type, [&](auto format) {
        using Format = decltype(format);
        reduce_range<Format, uint4>(args, 0, args.vector_bytes);
        reduce_range<Format, typename Format::stored>(args, args.vector_bytes, args.bytes);
    });
}
