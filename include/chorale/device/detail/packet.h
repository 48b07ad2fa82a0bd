/* Packets carry small messages over mapped links with no fence and no barrier. Every 8 bytes hold 4
 * of payload and a flag, because a wider store could be seen torn. A receiver polls until the flag
 * is that of the call.
 *
 * Each worker has a packet buffer, its box, in each inbox. Calls alternate between its two halves.
 * A call opens by sending its signature to every peer and cannot finish until it has theirs. So a
 * rank that starts call n + 2 knows that every peer has finished call n, and may overwrite that
 * half. A rank that only sends need not wait for a late peer: it may run ahead, and then awaits the
 * signatures of call n before it opens call n + 1.
 *
 * A flag is the call's number modulo 2^31, with the top bit set so that zeroed memory has none. The
 * receiver zeroes each half every 2^30 calls, before a stale flag could come round again. */
#ifndef CHORALE_DEVICE_DETAIL_PACKET_H
#define CHORALE_DEVICE_DETAIL_PACKET_H

#include "lane.h"

/* How many peers a thread polls at once, from registers. */
#define CHORALE_PACKET_BATCH 8

/* What one warp sends at a time. */
#define CHORALE_PACKET_ROW_BYTES 256

#define CHORALE_PACKET_HEAD_PAIRS (CHORALE_LINE_BYTES / 16)

#define CHORALE_PACKET_SCRUB_CALLS ((uint64_t)1 << 30)

/* Flags wrap and halves are scrubbed within the first calls, instead of only after hours in which
 * no test would see it. */
#define CHORALE_PACKET_FIRST_CALL (UINT32_MAX - 15)

/* The largest tile that can go as packets; see packet_tile.cuh. */
#define CHORALE_PACKET_TILE_BYTES 8192

/* A half is one line for the signature, then the payload at twice its size. */
CHORALE_INLINE uint64_t chorale_packet_half_bytes(uint32_t payload_bytes)
{
    return CHORALE_LINE_BYTES + 2 * (uint64_t)payload_bytes;
}

CHORALE_INLINE uint64_t chorale_packet_box_bytes(uint32_t payload_bytes)
{
    return 2 * chorale_packet_half_bytes(payload_bytes);
}

CHORALE_INLINE uint32_t chorale_packet_flag(uint64_t call)
{
    return (uint32_t)call | 0x80000000u;
}

/* Whether the receiver must zero the call's half when it has finished. The box has `halves` of
 * them. */
CHORALE_INLINE bool chorale_packet_scrub_is_due(uint64_t call, uint32_t halves)
{
    return (call + halves) % CHORALE_PACKET_SCRUB_CALLS < halves;
}

#ifdef __CUDACC__
/* Two packets, which carry 8 bytes in one store. */
typedef ulonglong2 chorale_packet_pair;

CHORALE_INLINE chorale_packet_pair chorale_packet_make(uint2 payload, uint32_t flag)
{
    uint64_t high = static_cast<uint64_t>(flag) << 32;
    return make_ulonglong2(high | payload.x, high | payload.y);
}

CHORALE_INLINE void chorale_packet_send(chorale_packet_pair *to, uint2 payload, uint32_t flag)
{
    chorale::ptx::store_relaxed(to, chorale_packet_make(payload, flag));
}

CHORALE_INLINE chorale_packet_pair chorale_packet_peek(const chorale_packet_pair *from)
{
    return chorale::ptx::load_relaxed(from);
}

/* Returns 0 once the pair has arrived. The results for many pairs can be joined by `|`. */
CHORALE_INLINE uint32_t chorale_packet_flag_diff(chorale_packet_pair pair, uint32_t flag)
{
    return (static_cast<uint32_t>(pair.x >> 32) ^ flag) |
           (static_cast<uint32_t>(pair.y >> 32) ^ flag);
}

CHORALE_INLINE bool chorale_packet_has_arrived(chorale_packet_pair pair, uint32_t flag)
{
    return !chorale_packet_flag_diff(pair, flag);
}

CHORALE_INLINE uint2 chorale_packet_payload(chorale_packet_pair pair)
{
    return make_uint2(static_cast<uint32_t>(pair.x), static_cast<uint32_t>(pair.y));
}

/* Zeroes a half. Call chorale_semaphore_fence() before a sender can learn that the half is free. */
CHORALE_INLINE void chorale_packet_scrub(chorale_packet_pair *half, uint32_t half_bytes,
                                         uint32_t thread, uint32_t threads)
{
#pragma unroll 1
    for (uint32_t i = thread; i < half_bytes / sizeof *half; i += threads)
        chorale_packet_send(&half[i], uint2(), 0);
}
#endif

#endif
