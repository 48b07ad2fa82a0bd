#include "test/ranks/gpu_channel_kernels.h"

#include <chorale_device.cuh>

namespace
{

using namespace chorale;

constexpr uint32_t threads = 128, tile_workers = 2;

__device__ chorale_crew crew_of(scope scope)
{
    return scope == BY_THREAD ? this_thread() : scope == BY_WARP ? this_warp() : this_block();
}

/* Each crew of the block moves an uneven slice. */
__device__ bool move_slices(const errand &errand, int peer)
{
    const channel &on = errand.channels[peer];
    chorale_crew crew = crew_of(errand.scope);
    bool puts = errand.kind == PUT_PARTS;
    size_t crews = threads / crew.size, index = threadIdx.x / crew.size;
    size_t bytes = puts ? errand.to_bytes[peer] : errand.from_bytes[peer];
    size_t start = bytes * index / crews, span = bytes * (index + 1) / crews - start;
    if (puts)
        return put(crew, on, errand.from[errand.rank] + start, on.memory + errand.to[peer] + start,
                   span);
    return get(crew, on, on.memory + errand.from[peer] + start, errand.to[errand.rank] + start,
               span) &&
           flush(crew, on);
}

template <int Bytes>
__device__ bool trade_packets(const errand &errand, int peer)
{
    const channel &on = errand.channels[peer];
    chorale_crew crew = crew_of(errand.scope);
    uint32_t flag = static_cast<uint32_t>(errand.turn);
    if (threadIdx.x >= crew.size)
        return true;
    return send_packets<Bytes>(crew, on, errand.packets + errand.rank * PACKET_ROOM_BYTES,
                               on.memory + errand.to[peer], errand.to_bytes[peer], flag) &&
           recv_packets<Bytes>(crew, on, on.memory + errand.from[peer],
                               errand.packets + peer * PACKET_ROOM_BYTES, errand.from_bytes[peer],
                               flag);
}

/* Each way of each worker has a warp, or that warp's first thread. At block scope each way has a
 * crew of two warps, which serves the workers in turn. */
__device__ bool trade_tiles(const errand &errand, int peer)
{
    const channel &on = errand.channels[peer];
    size_t pair = min(peer, errand.rank) * MOST_KERNEL_PEERS + max(peer, errand.rank);
    const lanes room = {errand.lanes + pair * LANE_ROOM_BYTES, tile_workers, 8192, 2};
    static_assert(lanes{0, tile_workers, 8192, 2}.bytes() <= LANE_ROOM_BYTES);
    bool sends = threadIdx.x < threads / 2, is_wide = errand.scope == BY_BLOCK, ok = true;
    if (errand.scope == BY_THREAD && threadIdx.x % 32)
        return true;
    chorale_crew crew = is_wide ? chorale_crew{threadIdx.x % (threads / 2), threads / 2, 1u + sends}
                                : crew_of(errand.scope);
    tiled_buffer buffer = {on.memory + (sends ? errand.to : errand.from)[peer],
                           (sends ? errand.to_bytes : errand.from_bytes)[peer], tile_workers};
    for (uint32_t worker = 0; worker < tile_workers && ok; worker++)
        if (is_wide || worker == threadIdx.x / 32 % tile_workers)
            ok = sends ? send_tile(crew, on, room, buffer, worker)
                       : recv_tile(crew, on, room, buffer, worker);
    return ok;
}

__device__ bool move_parts(const errand &errand, int peer)
{
    switch (errand.kind) {
    case PARTS_AS_SMALL_PACKETS:
        return trade_packets<8>(errand, peer);
    case PARTS_AS_LARGE_PACKETS:
        return trade_packets<16>(errand, peer);
    case PARTS_AS_TILES:
        return trade_tiles(errand, peer);
    default:
        return move_slices(errand, peer);
    }
}

/* A block serves each peer. The first meets the other ranks before and after. */
__device__ bool run_alltoall(const errand &errand)
{
    const channel &any = errand.channels[0];
    auto meet = [&](uint64_t value) {
        return blockIdx.x || rank_barrier(this_block(), errand.channels, errand.size, 0, value);
    };
    return meet(2 * errand.turn - 1) && grid_barrier(any, errand.arrivals) &&
           __syncthreads_and(move_parts(errand, blockIdx.x)) &&
           grid_barrier(any, errand.arrivals) && meet(2 * errand.turn) &&
           quiet(this_block(), errand.channels, errand.size);
}

/* Waits for the rank before to signal `turn`, and passes that on with some bytes. */
__device__ bool echo(const errand &errand)
{
    int before = (errand.rank + errand.size - 1) % errand.size,
        next = (errand.rank + 1) % errand.size;
    const channel &to = errand.channels[next];
    if (!wait(this_block(), errand.channels[before], before * sizeof(uint64_t), errand.turn))
        return false;
    if (errand.kind == AWAIT_SIGNAL)
        return true;
    size_t offset = errand.kind == ECHO_SIGNAL ? errand.from[errand.rank] : to.peer_bytes - 1;
    return put_signal(this_block(), to, offset, to.memory + errand.from[before],
                      errand.from_bytes[before], errand.rank * sizeof(uint64_t), errand.turn) &&
           flush(this_block(), to);
}

__global__ void run(const __grid_constant__ errand errand)
{
    bool ok = errand.kind >= ECHO_SIGNAL ? echo(errand) : run_alltoall(errand);
    if (!ok && threadIdx.x == 0)
        atomicAdd(reinterpret_cast<unsigned long long *>(errand.give_ups), 1);
}

} // namespace

int errand_launch(const struct errand *errand, chorale_stream stream)
{
    run<<<errand->kind >= ECHO_SIGNAL ? 1 : errand->size, threads, 0, stream>>>(*errand);
    return cudaGetLastError();
}
