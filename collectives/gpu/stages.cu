/* The kernels for the stages of a compound call that work on the rank's own data. None waits for a
 * peer, so they may have any number of blocks. */
#include <chorale/device/detail/tile.h>

#include "collectives/gpu/accumulator.cuh"
#include "collectives/gpu/stage_args.h"
#include "collectives/gpu/wait.cuh"
#include "collectives/plan/routing.h"

namespace
{

using group = float[GROUP_ELEMENTS];

__device__ __forceinline__ bool may_run(const stage_args &args)
{
    ptx::await_previous_kernel();
    return !has_aborted(args.state);
}

/* One thread's group of elements in a row of any alignment. Those past the row's end read as 0. */
template <typename Format>
class row_group
{
  public:
    using stored = typename Format::stored;
    using elements = stored[GROUP_ELEMENTS];

    __device__ __forceinline__ row_group(const char *row, uint64_t first, uint64_t width)
        : place{const_cast<char *>(row) + first * sizeof(stored), ptx::cache_policy(true)},
          bytes(chorale_bytes_within(first, GROUP_ELEMENTS, width) * sizeof(stored))
    {
    }

    __device__ __forceinline__ void load(elements &all) const
    {
        with_share([&](auto share) { share.load(place, all); });
    }

    static __device__ __forceinline__ void widen(const elements &all, group &values)
    {
#pragma unroll
        for (int i = 0; i < GROUP_ELEMENTS; i++)
            values[i] = Format::widen(all[i]);
    }

    __device__ __forceinline__ void store(const elements &all) const
    {
        with_share([&](auto share) { share.store(place, all); });
    }

  private:
    const chorale::place place;
    const uint32_t bytes;

    template <typename Body>
    __device__ __forceinline__ void with_share(Body body) const
    {
        constexpr uint32_t widest = sizeof(stored) == 1 ? sizeof(elements) : chorale::vector_bytes;
        if ((chorale::low_bits(place.address) | bytes) % widest == 0)
            body(chorale::share<elements, widest>{0, widest, bytes});
        else
            body(chorale::share<elements, sizeof(stored)>{0, sizeof(stored), bytes});
    }
};

using float32_group = row_group<float_format<float>>;

__device__ __forceinline__ uint64_t first_of_thread(uint64_t block)
{
    return (block * blockDim.x + threadIdx.x) * GROUP_ELEMENTS;
}

/* A block takes a part of a token's row. */
template <typename Format>
__device__ __forceinline__ void weigh(const compound &call)
{
    constexpr int batch = 2; /* of results, whose loads are in flight together */
    static_assert(CHORALE_MAX_TOP_K % batch == 0);
    __shared__ const char *results[CHORALE_MAX_TOP_K];
    __shared__ float weights[CHORALE_MAX_TOP_K];
    const uint64_t token = blockIdx.x % call.rows, first = first_of_thread(blockIdx.x / call.rows);
    if (threadIdx.x < call.top_k) {
        const uint64_t entry = token * call.top_k + threadIdx.x;
        results[threadIdx.x] = result_of_choice(&call, entry);
        weights[threadIdx.x] = reinterpret_cast<const float *>(call.weights)[entry];
    } else if (threadIdx.x < CHORALE_MAX_TOP_K) {
        results[threadIdx.x] = nullptr;
    }
    __syncthreads();
    group sums = {}, values;
    for (uint32_t choice = 0; choice < call.top_k; choice += batch) {
        typename row_group<Format>::elements loaded[batch];
#pragma unroll
        for (int k = 0; k < batch; k++)
            row_group<Format>(results[choice + k], first, results[choice + k] ? call.width : 0)
                .load(loaded[k]);
#pragma unroll
        for (int k = 0; k < batch; k++) {
            row_group<Format>::widen(loaded[k], values);
#pragma unroll
            for (int i = 0; i < GROUP_ELEMENTS; i++)
                if (results[choice + k])
                    sums[i] += weights[choice + k] * values[i];
        }
    }
    float32_group(call.recv + token * call.width * sizeof(float), first, call.width).store(sums);
}

/* The first block sees all bad data, so only it holds the stream. Its first thread to have met any
 * reports that. */
__device__ __forceinline__ void hold_if_bad(const stage_args &args, bad_data bad)
{
    uint64_t count = 0;
    if (blockIdx.x || crew_add_up(chorale::this_block(), bad.kind != 0, &count) || !bad.kind)
        return;
    kernel_status &status = *args.state.status;
    status.mine = args.signature;
    status.bad_data = bad;
    chorale_semaphore_fence();
    chorale_semaphore_set(&status.has_bad_data, 1);
    hold_stream(args.state, {0, args.call.rank, args.signature});
}

/* A block takes a rank, and the first this one. */
__device__ __forceinline__ uint32_t rank_of_block(const compound &call)
{
    return (call.rank + blockIdx.x) % call.size;
}

} // namespace

#define STAGE_KERNEL(name) \
    extern "C" __global__ void __launch_bounds__(STAGE_THREADS) \
        chorale_##name(const __grid_constant__ stage_args args)

STAGE_KERNEL(widen)
{
    const compound &call = args.call;
    if (!may_run(args))
        return;
    group values = {};
    with_widening_format(call.type, [&](auto format) {
        using narrow_group = row_group<decltype(format)>;
        typename narrow_group::elements loaded;
        narrow_group(call.send, first_of_thread(blockIdx.x), call.rows).load(loaded);
        narrow_group::widen(loaded, values);
    });
    float32_group(call.received, first_of_thread(blockIdx.x), call.rows).store(values);
}

STAGE_KERNEL(add)
{
    const compound &call = args.call;
    if (!may_run(args))
        return;
    const uint64_t first = first_of_thread(blockIdx.x);
    group sums, values;
    float32_group(call.recv, first, call.capacity).load(sums);
    float32_group(compound_widened_result(&call), first, call.capacity).load(values);
#pragma unroll
    for (int i = 0; i < GROUP_ELEMENTS; i++)
        sums[i] += values[i];
    float32_group(call.recv, first, call.capacity).store(sums);
}

STAGE_KERNEL(route_tokens)
{
    if (may_run(args))
        hold_if_bad(args,
                    route_tokens(chorale::this_block(), &args.call, rank_of_block(args.call)));
}

STAGE_KERNEL(place_rows)
{
    if (may_run(args))
        hold_if_bad(args, place_rows(chorale::this_block(), &args.call));
}

STAGE_KERNEL(route_results)
{
    if (may_run(args))
        hold_if_bad(args,
                    route_results(chorale::this_block(), &args.call, rank_of_block(args.call)));
}

STAGE_KERNEL(weigh)
{
    if (may_run(args))
        with_widening_format(args.call.type,
                             [&](auto format) { weigh<decltype(format)>(args.call); });
}
