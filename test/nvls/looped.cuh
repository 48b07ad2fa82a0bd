/* Takes the place of multimem.cuh, if it is included first. It sums in the order of the ranks, so
 * its results are those of the ordinary path to the bit. */
#ifndef CHORALE_DEVICE_MULTIMEM_CUH
#define CHORALE_DEVICE_MULTIMEM_CUH

#include "collectives/gpu/accumulator.cuh"
#include "test/nvls/looped.h"

#ifndef FIND_COPY
#define FIND_COPY looped_copy
#endif

namespace chorale::multimem
{

template <chorale_type Type>
__device__ __noinline__ uint4 load_sum(const char *all)
{
    ulonglong2 sum = {};
    with_common_format(Type, [&](auto format) {
        accumulator<decltype(format), ulonglong2> total;
        for (uint32_t i = 0; const char *copy = FIND_COPY(all, i); i++) {
            ulonglong2 value = ptx::load_relaxed(reinterpret_cast<const ulonglong2 *>(copy));
            if (i == 0)
                total.start(CHORALE_SUM, value, 0);
            else
                total.add(CHORALE_SUM, value, 0);
        }
        total.finish(0, sum);
    });
    uint4 words;
    memcpy(&words, &sum, sizeof words);
    return words;
}

static __device__ __noinline__ void store(char *all, uint4 words)
{
    ulonglong2 value;
    memcpy(&value, &words, sizeof value);
    for (uint32_t i = 0; char *copy = FIND_COPY(all, i); i++)
        ptx::store_relaxed(reinterpret_cast<ulonglong2 *>(copy), value);
}

static __device__ __noinline__ void store(char *all, uint64_t word)
{
    for (uint32_t i = 0; char *copy = FIND_COPY(all, i); i++)
        ptx::store_relaxed(reinterpret_cast<uint64_t *>(copy), word);
}

} // namespace chorale::multimem

#endif
