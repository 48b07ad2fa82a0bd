/* How one warp copies a unit from GATHERED_INPUT to its one sink; see collectives/plan/transform.h.
 * The `Unit` is as in copy_warp.cuh. */
#ifndef COLLECTIVES_GPU_KERNEL_GATHERED_UNIT_CUH
#define COLLECTIVES_GPU_KERNEL_GATHERED_UNIT_CUH

#include "collectives/gpu/kernel/copy_warp.cuh"

/* Each vector finds its own row, so that all are in flight at once. Those past the unit's end
 * repeat its last. */
template <typename Unit>
__device__ __forceinline__ void gather_vectors(const Unit &unit, const transform &transform)
{
    const uint64_t start = reinterpret_cast<uintptr_t>(unit.source(0).address) - GATHERED_INPUT;
    const uint32_t row_bytes = static_cast<uint32_t>(transform.row_bytes);
    const uint32_t *numbers = transform.row_numbers + start / row_bytes;
    move_vectors<1>(unit, [&](auto share, auto &result) {
        const char *from[unit_vectors];
#pragma unroll
        for (int i = 0; i < unit_vectors; i++) {
            const uint32_t at =
                static_cast<uint32_t>(start % row_bytes) +
                min(share.first + i * share.stride, share.end - chorale::vector_bytes);
            from[i] =
                transform.rows + uint64_t{numbers[at / row_bytes]} * row_bytes + at % row_bytes;
        }
#pragma unroll
        for (int i = 0; i < unit_vectors; i++)
            ptx::load_if(ptx::size<chorale::vector_bytes>(), true, from[i], unit.source(0).policy,
                         result[i]);
    });
}

/* For rows of any size and alignment, one after another. */
template <typename Unit>
__device__ __forceinline__ void gather_rows(const Unit &unit, const transform &transform)
{
    const chorale_crew warp = {thread_in_warp(), warp_size, 0};
    const uintptr_t start = reinterpret_cast<uintptr_t>(unit.source(0).address);
#pragma unroll 1
    for (uint32_t done = 0, bytes; done < unit.bytes; done += bytes) {
        bytes = unit.bytes - done;
        const char *row = transform_gather(&transform, start + done, &bytes);
        chorale_crew_copy(warp, {const_cast<char *>(row), true},
                          {unit.sink(0).address + done, !unit.sink_is_buffer(0)}, bytes);
    }
}

template <typename Unit>
__device__ __forceinline__ void gather_unit(const Unit &unit, const transform &transform)
{
    if (unit.bytes && is_whole_vectors(unit) && transform.row_bytes <= INT32_MAX &&
        (chorale::low_bits(transform.rows) | transform.row_bytes) % chorale::vector_bytes == 0)
        gather_vectors(unit, transform);
    else
        gather_rows(unit, transform);
}

#endif
