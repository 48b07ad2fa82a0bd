/* The lanes and tiles of the built-in send and receive, on a channel. They move a message of any
 * size through a little of the channel's memory, between buffers that lie anywhere. */
#ifndef CHORALE_DEVICE_CHANNEL_TILE_CUH
#define CHORALE_DEVICE_CHANNEL_TILE_CUH

#include "channel.cuh"
#include "detail/tile.h"

namespace chorale
{

/* Room for one lane each way for each worker. Both ends set aside bytes() at the same offset,
 * zeroed and for this channel alone. The offset and `slot_bytes` are multiples of 128, and `depth`
 * is a power of two. */
struct lanes {
    size_t offset;
    uint32_t workers, slot_bytes, depth;

    __host__ __device__ constexpr size_t bytes() const
    {
        return 2 * size_t{workers} * CHORALE_LANE_BYTES(slot_bytes, depth);
    }
};

/* A message, cut into one tile for each worker. The last ones may be short or empty. */
struct tiled_buffer {
    void *address;
    size_t bytes;
    uint32_t workers;

    __device__ __forceinline__ chorale_tile tile(uint32_t worker) const
    {
        return chorale_tile_cut(address, bytes, workers, worker);
    }
};

namespace detail
{

/* Makes a link out of the channel's memory. The lower rank's inbox is the first half. So the other
 * half can mirror the peer's inbox, at the same offset that a notice is delivered to. */
__device__ __forceinline__ chorale_link link_of(const channel &on, const lanes &room)
{
    size_t half = room.bytes() / 2;
    bool is_self = on.peer == on.rank, is_mapped = on.path == CHORALE_PATH_MAPPED;
    return {on.memory + room.offset + (on.rank > on.peer ? half : 0),
            (is_mapped ? on.peer_memory : on.memory) + room.offset + (on.rank < on.peer ? half : 0),
            on.index,
            is_mapped || is_self ? CHORALE_MAPPED
            : drives_nic(on)     ? 0
                                 : on.index,
            nullptr};
}

template <bool Sends>
__device__ __forceinline__ bool move_tile(chorale_crew crew, const channel &on, const lanes &room,
                                          const tiled_buffer &buffer, uint32_t worker)
{
    if (!fits(on, room.offset, room.bytes()))
        return refuse(crew, on, CHORALE_COMMAND_OUT_OF_RANGE, room.bytes(), room.offset);
    chorale_link link = link_of(on, room);
    chorale_lane_set set = {0, room.slot_bytes, room.depth};
    chorale_signature signature = {buffer.bytes, buffer.workers};
    chorale_tile tile = buffer.tile(worker);
    chorale_crew_sync(crew);
    chorale_lane lane = chorale_lane_open(&link, &set, worker, Sends);
    chorale_nic_route route = nic_route_of(on);
    chorale_notice_sink sink = {};
    if (chorale_link_is_network(&link))
        sink = {on.hub->fifo, route.queue ? &route : nullptr, &on.hub->status->stall};
    for (spin_timeout timeout;;) {
        chorale_tile_state state = Sends ? chorale_send_tile(crew, &sink, &lane, signature, &tile)
                                         : chorale_recv_tile(crew, &sink, &lane, signature, &tile);
        if (state == CHORALE_TILE_MISMATCH)
            return refuse(crew, on, CHORALE_COMMAND_MISMATCH,
                          chorale_lane_header(&lane)->signature.count, buffer.bytes);
        if (state == CHORALE_TILE_DONE)
            return true;
        if (state == CHORALE_TILE_MOVING)
            timeout = {};
        else if (chorale_crew_any(crew,
                                  chorale_crew_leads(crew) && timeout.should_abort(on, on.peer)))
            return false;
    }
}

} // namespace detail

/* These two block, and leave the tile to the caller when they return. A send waits for its receive
 * unless the tile fits in the lane, so ranks that exchange larger tiles give each direction its own
 * crew. A receive writes to the sender's memory, which must stay until the receiver has signalled
 * again. */

__device__ __forceinline__ bool send_tile(chorale_crew crew, const channel &to, const lanes &room,
                                          const tiled_buffer &buffer, uint32_t worker)
{
    return detail::move_tile<true>(crew, to, room, buffer, worker);
}

__device__ __forceinline__ bool recv_tile(chorale_crew crew, const channel &from, const lanes &room,
                                          const tiled_buffer &buffer, uint32_t worker)
{
    return detail::move_tile<false>(crew, from, room, buffer, worker);
}

} // namespace chorale

#endif
