/* A small tile goes over a mapped link as packets, so that neither end needs a fence. It counts as
 * one piece k of its lane, which keeps it in order with other tiles, but it leaves the slot alone.
 * The lane has two boxes instead, for two sizes of tile. A box is a ring of `depth` buffers, each
 * laid out and flagged as a half in packet.h.
 *
 * Sender:    T1 acquire slot_free > k - depth; send the data, and a head with k and the message's
 *            size and tag.
 * Receiver:  T2 poll until the data and the expected head are there; T3 set slot_free = k + 1.
 *
 * T3 -> T1 keeps a half from being overwritten. It depends on every load of T2, as a collective's
 * next call does on those of its last, and so needs no fence either. */
#ifndef CHORALE_DEVICE_DETAIL_PACKET_TILE_CUH
#define CHORALE_DEVICE_DETAIL_PACKET_TILE_CUH

#include "packet.h"
#include "tile.h"
#include "unit.cuh"

namespace chorale
{

constexpr uint32_t min_packet_crew = 256;

struct packet_box {
    uint64_t offset; /* in both inboxes */
    uint32_t tile_bytes;
    uint32_t depth; /* a power of two */
    uint32_t index; /* among the lane's */
};

/* One end of the lane, for its next piece. As with other tiles, no call waits, and the crew must
 * sync before it opens the lane again. */
class packet_tile
{
  public:
    /* The units that a thread moves. A caller that knows the tile to be small may ask for fewer. */
    static constexpr int max_units = CHORALE_PACKET_TILE_BYTES / unit_bytes / min_packet_crew;

    /* The two ends must agree on the size and the tag. */
    __device__ __forceinline__ packet_tile(const chorale_link &link, const chorale_lane &lane,
                                           packet_box box, uint32_t message_bytes, uint16_t tag)
        : lane(lane), box(box), earlier(lane.near->packet_tiles[box.index][lane.sends]),
          head(make_uint2(message_bytes, static_cast<uint32_t>(lane.piece) << 16 | tag))
    {
        half = reinterpret_cast<chorale_packet_pair *>((lane.sends ? link.outbox : link.inbox) +
                                                       box.offset +
                                                       (number() & (box.depth - 1)) * half_bytes());
    }

    /* A sender may do this before it opens the lane, so that the loads of both overlap.
     * `IsAligned` promises whole, aligned units. */
    template <bool IsAligned = false, int Units>
    static __device__ __forceinline__ void load(chorale_crew crew, const chorale_tile &tile,
                                                uint2 (&values)[Units])
    {
        load_units(
            IsAligned ? 0 : bits_of(tile), [&](int i) { return place_of(crew, tile, i); }, values);
    }

    __device__ __forceinline__ uint64_t read_slot_free() const
    {
        return chorale_semaphore_read(&lane.near->slot_free); /* T1 */
    }

    /* Returns whether the tile was sent. */
    __device__ __forceinline__ bool send(chorale_crew crew, const chorale_tile &tile)
    {
        uint2 values[max_units];
        load(crew, tile, values);
        return send(crew, tile, values, read_slot_free(), false);
    }

    /* The same, after those two steps. Any member may veto sending, which saves the caller a
     * barrier. */
    template <int Units>
    __device__ __forceinline__ bool send(chorale_crew crew, const chorale_tile &tile,
                                         const uint2 (&values)[Units], uint64_t slot_free,
                                         bool vetoes)
    {
        if (chorale_crew_any(crew, vetoes || lane.piece - slot_free >= box.depth))
            return false;
#pragma unroll
        for (int i = 0; i < Units; i++)
            ptx::store_relaxed_if(place_of(crew, tile, i).exists(), pair_of(crew, i),
                                  chorale_packet_make(values[i], flag()));
        if (chorale_crew_leads(crew)) {
            chorale_packet_send(half, head, flag());
            count_piece();
        }
        return true;
    }

    /* Returns whether the tile was received. */
    template <int Units = max_units, bool IsAligned = false>
    __device__ __forceinline__ bool receive(chorale_crew crew, const chorale_tile &tile,
                                            bool vetoes = false)
    {
        const chorale_packet_pair expected = chorale_packet_make(head, flag());
        chorale_packet_pair their_head = expected, pairs[Units];
        ptx::load_relaxed_if(chorale_crew_leads(crew), half, their_head); /* T2 */
#pragma unroll
        for (int i = 0; i < Units; i++) {
            pairs[i] = expected;
            ptx::load_relaxed_if(place_of(crew, tile, i).exists(), pair_of(crew, i), pairs[i]);
        }
        uint32_t flag_diff = their_head.x != expected.x || their_head.y != expected.y;
        uint2 values[Units];
#pragma unroll
        for (int i = 0; i < Units; i++) {
            flag_diff |= chorale_packet_flag_diff(pairs[i], flag());
            values[i] = chorale_packet_payload(pairs[i]);
        }
        if (chorale_crew_any(crew, vetoes || flag_diff))
            return false;
        store_units(
            IsAligned ? 0 : bits_of(tile), [&](int i) { return place_of(crew, tile, i); }, values);
        if (chorale_packet_scrub_is_due(number(), box.depth)) {
            chorale_packet_scrub(half, half_bytes(), crew.member, crew.size);
            chorale_crew_sync(crew);
            chorale_semaphore_fence();
        }
        if (chorale_crew_leads(crew))
            chorale_semaphore_set(&lane.far->slot_free, count_piece()); /* T3 */
        return true;
    }

    /* For one thread of a receiver: whether the next piece has come to this box, with any size and
     * tag. */
    __device__ __forceinline__ bool peek(uint32_t &message_bytes, uint16_t &tag) const
    {
        chorale_packet_pair their_head = chorale_packet_peek(half);
        uint2 payload = chorale_packet_payload(their_head);
        message_bytes = payload.x;
        tag = static_cast<uint16_t>(payload.y);
        return chorale_packet_has_arrived(their_head, flag()) && payload.y >> 16 == head.y >> 16;
    }

  private:
    chorale_lane lane;
    const packet_box box;
    const uint32_t earlier;
    const uint2 head;
    chorale_packet_pair *half;

    __device__ __forceinline__ uint32_t half_bytes() const
    {
        return chorale_packet_half_bytes(box.tile_bytes);
    }

    __device__ __forceinline__ uint32_t number() const
    {
        return CHORALE_PACKET_FIRST_CALL + earlier;
    }
    __device__ __forceinline__ uint32_t flag() const
    {
        return chorale_packet_flag(number());
    }

    __device__ __forceinline__ chorale_packet_pair *pair_of(chorale_crew crew, int unit) const
    {
        return half + CHORALE_PACKET_HEAD_PAIRS + crew.member + unit * crew.size;
    }

    static __device__ __forceinline__ unit_place place_of(chorale_crew crew,
                                                          const chorale_tile &tile, int unit)
    {
        return {tile.buffer + tile.offset, static_cast<uint32_t>(tile.bytes),
                (crew.member + unit * crew.size) * unit_bytes};
    }

    static __device__ __forceinline__ uint32_t bits_of(const chorale_tile &tile)
    {
        return low_bits(tile.buffer + tile.offset) | static_cast<uint32_t>(tile.bytes);
    }

    __device__ __forceinline__ uint64_t count_piece()
    {
        lane.near->packet_tiles[box.index][lane.sends] = earlier + 1;
        return chorale_lane_advance(&lane, 0).value;
    }
};

} // namespace chorale

#endif
