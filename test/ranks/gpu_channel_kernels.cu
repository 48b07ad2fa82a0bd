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
__device__ bool move_slices(const task &task, int peer)
{
    const channel &to_peer = task.channels[peer];
    chorale_crew crew = crew_of(task.scope);
    bool puts = task.kind == PUT_PARTS;
    size_t crews = threads / crew.size, index = threadIdx.x / crew.size;
    size_t bytes = puts ? task.to_bytes[peer] : task.from_bytes[peer];
    size_t start = bytes * index / crews, span = bytes * (index + 1) / crews - start;
    if (puts)
        return put(crew, to_peer, task.from[task.rank] + start,
                   to_peer.memory + task.to[peer] + start, span);
    return get(crew, to_peer, to_peer.memory + task.from[peer] + start, task.to[task.rank] + start,
               span) &&
           flush(crew, to_peer);
}

template <int Bytes>
__device__ bool exchange_packets(const task &task, int peer)
{
    const channel &to_peer = task.channels[peer];
    chorale_crew crew = crew_of(task.scope);
    uint32_t flag = static_cast<uint32_t>(task.sequence);
    if (threadIdx.x >= crew.size)
        return true;
    return send_packets<Bytes>(crew, to_peer, task.packets + task.rank * PACKET_AREA_BYTES,
                               to_peer.memory + task.to[peer], task.to_bytes[peer], flag) &&
           recv_packets<Bytes>(crew, to_peer, to_peer.memory + task.from[peer],
                               task.packets + peer * PACKET_AREA_BYTES, task.from_bytes[peer],
                               flag);
}

/* Sends and receives tiles. Each worker has a warp for each direction, or that warp's first thread.
 * At block scope each direction has a crew of two warps, which serves the workers in turn. */
__device__ bool exchange_tiles(const task &task, int peer)
{
    const channel &to_peer = task.channels[peer];
    size_t pair = min(peer, task.rank) * MAX_KERNEL_PEERS + max(peer, task.rank);
    const lanes area = {task.lanes + pair * LANE_AREA_BYTES, tile_workers, 8192, 2};
    static_assert(lanes{0, tile_workers, 8192, 2}.bytes() <= LANE_AREA_BYTES);
    bool sends = threadIdx.x < threads / 2, is_wide = task.scope == BY_BLOCK, ok = true;
    if (task.scope == BY_THREAD && threadIdx.x % 32)
        return true;
    chorale_crew crew = is_wide ? chorale_crew{threadIdx.x % (threads / 2), threads / 2, 1u + sends}
                                : crew_of(task.scope);
    tiled_buffer buffer = {to_peer.memory + (sends ? task.to : task.from)[peer],
                           (sends ? task.to_bytes : task.from_bytes)[peer], tile_workers};
    for (uint32_t worker = 0; worker < tile_workers && ok; worker++)
        if (is_wide || worker == threadIdx.x / 32 % tile_workers)
            ok = sends ? send_tile(crew, to_peer, area, buffer, worker)
                       : recv_tile(crew, to_peer, area, buffer, worker);
    return ok;
}

__device__ bool move_parts(const task &task, int peer)
{
    switch (task.kind) {
    case PARTS_AS_SMALL_PACKETS:
        return exchange_packets<8>(task, peer);
    case PARTS_AS_LARGE_PACKETS:
        return exchange_packets<16>(task, peer);
    case PARTS_AS_TILES:
        return exchange_tiles(task, peer);
    default:
        return move_slices(task, peer);
    }
}

/* A block serves each peer. The first block joins a barrier of all ranks before and after. */
__device__ bool run_alltoall(const task &task)
{
    const channel &first = task.channels[0];
    auto barrier = [&](uint64_t value) {
        return blockIdx.x || rank_barrier(this_block(), task.channels, task.size, 0, value);
    };
    return barrier(2 * task.sequence - 1) && grid_barrier(first, task.arrivals) &&
           __syncthreads_and(move_parts(task, blockIdx.x)) && grid_barrier(first, task.arrivals) &&
           barrier(2 * task.sequence) && quiet(this_block(), task.channels, task.size);
}

/* Waits for the rank before to signal `sequence`, and passes the signal on with some bytes. */
__device__ bool echo(const task &task)
{
    int before = (task.rank + task.size - 1) % task.size, next = (task.rank + 1) % task.size;
    const channel &to = task.channels[next];
    if (!wait(this_block(), task.channels[before], before * sizeof(uint64_t), task.sequence))
        return false;
    if (task.kind == AWAIT_SIGNAL)
        return true;
    size_t offset = task.kind == ECHO_SIGNAL ? task.from[task.rank] : to.peer_bytes - 1;
    return put_signal(this_block(), to, offset, to.memory + task.from[before],
                      task.from_bytes[before], task.rank * sizeof(uint64_t), task.sequence) &&
           flush(this_block(), to);
}

__global__ void run(const __grid_constant__ task task)
{
    bool ok = task.kind >= ECHO_SIGNAL ? echo(task) : run_alltoall(task);
    if (!ok && threadIdx.x == 0)
        atomicAdd(reinterpret_cast<unsigned long long *>(task.failed_waits), 1);
}

} // namespace

int task_launch(const struct task *task, chorale_stream stream)
{
    run<<<task->kind >= ECHO_SIGNAL ? 1 : task->size, threads, 0, stream>>>(*task);
    return cudaGetLastError();
}
