/* Small messages that need no signal on the mapped path, because they go as the packets of
 * packet.h. On other paths a copy could tear a packet, so the bytes go as they are, and the flag
 * follows as a signal.
 *
 * An area lies in the receiver's memory, is aligned to 16 bytes or, for speed, to 128, and starts
 * zeroed. It must not be used again until its message has been received. A flag is not 0, and
 * differs from that of any message whose packets may still be in the area. `Bytes` is a packet's
 * size, 8 or 16, and half of that must divide the buffers' addresses and the message's size. */
#ifndef CHORALE_DEVICE_CHANNEL_PACKET_CUH
#define CHORALE_DEVICE_CHANNEL_PACKET_CUH

#include "channel.cuh"
#include "detail/packet.h"

namespace chorale
{

namespace detail
{

/* An area starts with its signal's semaphore. That takes a whole line, so that a warp's packets
 * fill whole lines too. */
constexpr size_t packet_head_bytes = CHORALE_LINE_BYTES;

template <int Bytes>
struct packet;

template <>
struct packet<8> {
    using payload = uint32_t;
    uint64_t bits;

    static __device__ __forceinline__ packet make(payload value, uint32_t flag)
    {
        return {chorale_packet_make({value, 0}, flag).x};
    }
    __device__ __forceinline__ packet peek() const { return {ptx::load_relaxed(&bits)}; }
    __device__ __forceinline__ uint32_t flag_diff(uint32_t flag) const
    {
        return static_cast<uint32_t>(bits >> 32) ^ flag;
    }
    __device__ __forceinline__ payload value() const { return static_cast<payload>(bits); }
};

template <>
struct packet<16> {
    using payload = uint2;
    chorale_packet_pair bits;

    static __device__ __forceinline__ packet make(payload value, uint32_t flag)
    {
        return {chorale_packet_make(value, flag)};
    }
    __device__ __forceinline__ packet peek() const { return {chorale_packet_peek(&bits)}; }
    __device__ __forceinline__ uint32_t flag_diff(uint32_t flag) const
    {
        return chorale_packet_flag_diff(bits, flag);
    }
    __device__ __forceinline__ payload value() const { return chorale_packet_payload(bits); }
};

template <int Bytes>
__device__ __forceinline__ packet<Bytes> *packets_in(char *memory, size_t offset)
{
    return reinterpret_cast<packet<Bytes> *>(memory + offset + packet_head_bytes);
}

/* Sends the bytes as they are, and then a signal. It is out of line to keep the mapped path
 * short. */
static __device__ __noinline__ bool send_unpacked(chorale_crew crew, const channel &to,
                                                  size_t offset, const void *source, size_t bytes,
                                                  uint32_t flag)
{
    size_t start = offset + packet_head_bytes;
    return fits(to, start, 2 * bytes)
               ? put_signal(crew, to, start, source, bytes, offset, flag)
               : refuse(crew, to, CHORALE_COMMAND_OUT_OF_RANGE, 2 * bytes, start);
}

/* `chosen` has a bit for each channel. */
template <int Bytes, int MaxChannels>
__device__ __forceinline__ bool send_packets(chorale_crew crew, const channel *to, uint32_t chosen,
                                             size_t offset, const void *source, size_t bytes,
                                             uint32_t flag)
{
    size_t start = offset + packet_head_bytes;
    uint32_t mapped = 0;
#pragma unroll
    for (int i = 0; i < MaxChannels; i++)
        mapped |= uint32_t{chosen >> i & 1 && to[i].path == CHORALE_PATH_MAPPED &&
                           fits(to[i], start, 2 * bytes)}
                  << i;
    chorale_crew_sync(crew);
#pragma unroll 1
    for (size_t index = crew.member; mapped && index < 2 * bytes / Bytes; index += crew.size) {
        auto made = packet<Bytes>::make(
            static_cast<const typename packet<Bytes>::payload *>(source)[index], flag);
#pragma unroll
        for (int i = 0; i < MaxChannels; i++)
            if (mapped >> i & 1)
                ptx::store_relaxed(&packets_in<Bytes>(to[i].peer_memory, offset)[index].bits,
                                   made.bits);
    }
    for (uint32_t rest = chosen & ~mapped; rest; rest &= rest - 1)
        if (!send_unpacked(crew, to[__ffs(rest) - 1], offset, source, bytes, flag))
            return false;
    return true;
}

/* A bit for each channel that leads to another rank. */
template <int MaxChannels>
__device__ __forceinline__ uint32_t others(const channel *channels, int count)
{
    static_assert(MaxChannels <= 32);
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < MaxChannels; i++)
        bits |= uint32_t{i < count && channels[i].peer != channels[i].rank} << i;
    return bits;
}

} // namespace detail

__host__ __device__ constexpr size_t packet_area_bytes(size_t message_bytes)
{
    return detail::packet_head_bytes +
           (2 * message_bytes + CHORALE_LINE_BYTES - 1) / CHORALE_LINE_BYTES * CHORALE_LINE_BYTES;
}

/* Sends a message to an area. On the mapped path the source is free after the crew's next barrier.
 * On other paths it is borrowed as by put(). */
template <int Bytes>
__device__ __forceinline__ bool send_packets(chorale_crew crew, const channel &to, size_t offset,
                                             const void *source, size_t bytes, uint32_t flag)
{
    return detail::send_packets<Bytes, 1>(crew, &to, 1, offset, source, bytes, flag);
}

/* The same to each of `count` channels that leads to another rank. `count` is at most `Most`. */
template <int Bytes, int MaxChannels>
__device__ __forceinline__ bool send_packets_to_all(chorale_crew crew, const channel *to, int count,
                                                    size_t offset, const void *source, size_t bytes,
                                                    uint32_t flag)
{
    return detail::send_packets<Bytes, MaxChannels>(
        crew, to, detail::others<MaxChannels>(to, count), offset, source, bytes, flag);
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
            packet seen = detail::packets_in<Bytes>(from.memory, offset)[index].peek();
            value = seen.value();
            return !seen.flag_diff(flag);
        });
    bool has_arrived = detail::await(from, from.peer, [&] { return poll(from, offset) == flag; });
    value = reinterpret_cast<const typename packet::payload *>(start)[index];
    return has_arrived;
}

/* The same from each of `count` channels that leads to another rank. It polls them all at once,
 * which saves a trip to memory for each. `offset_of(i)` gives the area for channel i. The other
 * values stay as they are. */
template <int Bytes, int MaxChannels, typename OffsetOf>
__device__ __forceinline__ bool
read_packet_from_all(const channel *from, int count, OffsetOf offset_of, size_t index,
                     uint32_t flag, typename detail::packet<Bytes>::payload (&values)[MaxChannels])
{
    constexpr int fast_polls = 1024;
    const uint32_t peers = detail::others<MaxChannels>(from, count);
    const detail::packet<Bytes> *places[MaxChannels];
    detail::packet<Bytes> seen[MaxChannels];
    bool all_mapped = true;
#pragma unroll
    for (int i = 0; i < MaxChannels; i++) {
        places[i] = peers >> i & 1 ? detail::packets_in<Bytes>(from[i].memory, offset_of(i)) + index
                                   : nullptr;
        seen[i] = detail::packet<Bytes>::make(values[i], flag);
        all_mapped &= !(peers >> i & 1) || from[i].path == CHORALE_PATH_MAPPED;
    }
#pragma unroll 1
    for (int polls = 0; all_mapped && polls < fast_polls; polls++) {
#pragma unroll
        for (int i = 0; i < MaxChannels; i++)
            if (peers >> i & 1)
                seen[i] = places[i]->peek();
        uint32_t flag_diff = 0;
#pragma unroll
        for (int i = 0; i < MaxChannels; i++)
            flag_diff |= seen[i].flag_diff(flag);
        if (flag_diff)
            continue;
#pragma unroll
        for (int i = 0; i < MaxChannels; i++)
            values[i] = seen[i].value();
        return true;
    }
    bool ok = true;
#pragma unroll
    for (int i = 0; i < MaxChannels; i++)
        if (peers >> i & 1 && ok)
            ok = read_packet<Bytes>(from[i], offset_of(i), index, flag, values[i]);
    return ok;
}

template <int Bytes>
__device__ __forceinline__ bool recv_packets(chorale_crew crew, const channel &from, void *target,
                                             size_t offset, size_t bytes, uint32_t flag)
{
    auto *values = static_cast<typename detail::packet<Bytes>::payload *>(target);
    bool ok = true;
    chorale_crew_sync(crew);
    for (size_t i = crew.member; i < 2 * bytes / Bytes && ok; i += crew.size) {
        typename detail::packet<Bytes>::payload value;
        if ((ok = read_packet<Bytes>(from, offset, i, flag, value)))
            values[i] = value;
    }
    return detail::all_ok(crew, ok);
}

} // namespace chorale

#endif
