/* Small messages that need no signal on the mapped path, because they go as the packets of
 * packet.h. On other paths a copy could tear a packet, so the bytes go as they are, and the flag
 * follows as a signal.
 *
 * An area lies in the receiver's memory, is aligned to 16 bytes, and starts zeroed. It must not be
 * used again until its message has been received. A flag is not 0, and differs from that of any
 * message whose packets may still be in the area. `Bytes` is a packet's size, 8 or 16, and half of
 * that must divide the buffers' addresses and the message's size. */
#ifndef CHORALE_DEVICE_CHANNEL_PACKET_CUH
#define CHORALE_DEVICE_CHANNEL_PACKET_CUH

#include "channel.cuh"
#include "packet.h"

namespace chorale
{

namespace detail
{

constexpr size_t packet_head_bytes = 16;

template <int Bytes>
struct packet;

template <>
struct packet<8> {
    using payload = uint32_t;
    uint64_t word;

    __device__ __forceinline__ void send(payload value, uint32_t flag)
    {
        ptx::store_relaxed(&word, chorale_packet_make({value, 0}, flag).x);
    }

    __device__ __forceinline__ packet peek() const { return {ptx::load_relaxed(&word)}; }
    __device__ __forceinline__ bool has(uint32_t flag) const { return word >> 32 == flag; }
    __device__ __forceinline__ payload value() const { return static_cast<payload>(word); }
};

template <>
struct packet<16> {
    using payload = uint2;
    chorale_packet_pair pair;

    __device__ __forceinline__ void send(payload value, uint32_t flag)
    {
        chorale_packet_send(&pair, value, flag);
    }

    __device__ __forceinline__ packet peek() const { return {chorale_packet_peek(&pair)}; }
    __device__ __forceinline__ bool has(uint32_t flag) const
    {
        return chorale_packet_has_arrived(pair, flag);
    }
    __device__ __forceinline__ payload value() const { return chorale_packet_payload(pair); }
};

template <int Bytes>
__device__ __forceinline__ packet<Bytes> peek_packet(const channel &from, size_t offset,
                                                     size_t index)
{
    return reinterpret_cast<const packet<Bytes> *>(from.memory + offset + packet_head_bytes)[index]
        .peek();
}

/* Out of line, to keep the mapped path short. */
static __device__ __noinline__ bool send_unpacked(chorale_crew crew, const channel &to,
                                                  size_t offset, const void *source, size_t bytes,
                                                  uint32_t flag)
{
    size_t start = offset + packet_head_bytes;
    return fits(to, start, 2 * bytes)
               ? put_signal(crew, to, start, source, bytes, offset, flag)
               : refuse(crew, to, CHORALE_ORDER_OUT_OF_RANGE, 2 * bytes, start);
}

} // namespace detail

__host__ __device__ constexpr size_t packet_area_bytes(size_t message_bytes)
{
    return detail::packet_head_bytes + (2 * message_bytes + 15) / 16 * 16;
}

/* On the mapped path the source is free once the crew has met again. On others it is held as by
 * put(). */
template <int Bytes>
__device__ __forceinline__ bool send_packets(chorale_crew crew, const channel &to, size_t offset,
                                             const void *source, size_t bytes, uint32_t flag)
{
    using packet = detail::packet<Bytes>;
    size_t start = offset + detail::packet_head_bytes;
    if (to.path != CHORALE_PATH_MAPPED || !detail::fits(to, start, 2 * bytes))
        return detail::send_unpacked(crew, to, offset, source, bytes, flag);
    chorale_crew_sync(crew);
    auto *packets = reinterpret_cast<packet *>(to.peer_memory + start);
#pragma unroll 1
    for (size_t i = crew.member; i < 2 * bytes / Bytes; i += crew.size)
        packets[i].send(static_cast<const typename packet::payload *>(source)[i], flag);
    return true;
}

/* For one thread: waits for the `index`-th packet of a message, which has a uint32_t or a uint2. */
template <int Bytes>
__device__ __forceinline__ bool read_packet(const channel &from, size_t offset, size_t index,
                                            uint32_t flag,
                                            typename detail::packet<Bytes>::payload &value)
{
    using packet = detail::packet<Bytes>;
    const char *start = from.memory + offset + detail::packet_head_bytes;
    if (from.path == CHORALE_PATH_MAPPED)
        return detail::await(from, from.peer, [&] {
            packet seen = detail::peek_packet<Bytes>(from, offset, index);
            value = seen.value();
            return seen.has(flag);
        });
    bool has_arrived = detail::await(from, from.peer, [&] { return poll(from, offset) == flag; });
    value = reinterpret_cast<const typename packet::payload *>(start)[index];
    return has_arrived;
}

/* The same for each of the first `count` channels that leads to another rank. It polls them all at
 * once, which saves a trip to memory for each. `offset_of(i)` gives the area for channel i. */
template <int Bytes, int Most, int Room, typename OffsetOf>
__device__ __forceinline__ bool
read_packets(const channel (&from)[Room], int count, OffsetOf offset_of, size_t index,
             uint32_t flag, typename detail::packet<Bytes>::payload (&values)[Most])
{
    constexpr int eager_polls = 1024;
    uint32_t heard = 0;
    bool all_mapped = true, all_came = false;
#pragma unroll
    for (int i = 0; i < Most; i++) {
        heard |= uint32_t{i < count && from[i].peer != from[i].rank} << i;
        all_mapped &= !(heard >> i & 1) || from[i].path == CHORALE_PATH_MAPPED;
    }
#pragma unroll 1
    for (int polls = 0; all_mapped && !all_came && polls < eager_polls; polls++) {
        detail::packet<Bytes> seen[Most] = {};
#pragma unroll
        for (int i = 0; i < Most; i++)
            if (heard >> i & 1)
                seen[i] = detail::peek_packet<Bytes>(from[i], offset_of(i), index);
        all_came = true;
#pragma unroll
        for (int i = 0; i < Most; i++) {
            all_came &= !(heard >> i & 1) || seen[i].has(flag);
            values[i] = heard >> i & 1 ? seen[i].value() : values[i];
        }
    }
    if (all_came)
        return true;
    bool is_well = true;
#pragma unroll
    for (int i = 0; i < Most; i++)
        if (heard >> i & 1 && is_well)
            is_well = read_packet<Bytes>(from[i], offset_of(i), index, flag, values[i]);
    return is_well;
}

template <int Bytes>
__device__ __forceinline__ bool recv_packets(chorale_crew crew, const channel &from, void *target,
                                             size_t offset, size_t bytes, uint32_t flag)
{
    auto *values = static_cast<typename detail::packet<Bytes>::payload *>(target);
    bool is_well = true;
    chorale_crew_sync(crew);
    for (size_t i = crew.member; i < 2 * bytes / Bytes && is_well; i += crew.size) {
        typename detail::packet<Bytes>::payload value;
        if ((is_well = read_packet<Bytes>(from, offset, i, flag, value)))
            values[i] = value;
    }
    return detail::all_are_well(crew, is_well);
}

} // namespace chorale

#endif
