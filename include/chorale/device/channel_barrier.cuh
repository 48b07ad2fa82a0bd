/* Barriers that end, and return false, when the communicator fails. */
#ifndef CHORALE_DEVICE_CHANNEL_BARRIER_CUH
#define CHORALE_DEVICE_CHANNEL_BARRIER_CUH

#include "channel.cuh"

namespace chorale
{

/* A barrier for all threads of a grid whose blocks are resident together. `arrivals` is in device
 * memory and starts at 0. It may be used again by any grid of the same size. Any channel of the
 * communicator will do. */
__device__ __forceinline__ bool grid_barrier(const channel &any, uint64_t *arrivals)
{
    chorale_crew block = this_block();
    chorale_crew_sync(block);
    bool ok = true;
    if (chorale_crew_leads(block)) {
        uint64_t blocks = uint64_t{gridDim.x} * gridDim.y * gridDim.z;
        chorale_semaphore_fence();
        uint64_t before = atomicAdd(reinterpret_cast<unsigned long long *>(arrivals), 1);
        ok = detail::await(any, any.rank, [=] {
            return chorale_semaphore_read(arrivals) / blocks > before / blocks;
        });
    }
    return detail::all_ok(block, ok);
}

/* A barrier with one crew of each peer. It also completes what they have put on these channels,
 * which go to different peers. Every end has a semaphore for rank r at offset + 8 * r. `value` must
 * grow from one barrier to the next. */
__device__ __forceinline__ bool rank_barrier(chorale_crew crew, const channel *channels,
                                             uint32_t count, size_t offset, uint64_t value)
{
    chorale_crew_sync(crew);
    bool ok = true;
    for (uint32_t i = crew.member; i < count && ok; i += crew.size)
        ok = signal(this_thread(), channels[i], offset + channels[i].rank * sizeof value, value);
    for (uint32_t i = crew.member; i < count && ok; i += crew.size)
        ok = wait(this_thread(), channels[i], offset + channels[i].peer * sizeof value, value);
    return detail::all_ok(crew, ok);
}

} // namespace chorale

#endif
