/* A message is cut into one tile for each worker, and a tile goes through a lane piece by piece. S1
 * to R2 are the steps of lane.h.
 *
 * If the receiver can reach the sender's buffer, the sender may expose the tile for a direct read
 * instead. One empty piece then stands for the whole tile, and its note is the message's address as
 * the receiver sees it. The receiver copies from there before R2, and the sender is done only once
 * the lane is drained.
 *
 * A sender that aborts recalls the tile by undoing S2, before its caller can reuse the buffer. The
 * receiver repeats R1 after its last copy, so it never takes reused memory for the message. */
#ifndef CHORALE_DEVICE_DETAIL_TILE_H
#define CHORALE_DEVICE_DETAIL_TILE_H

#include "../crew.h"
#include "fifo.h"
#include "lane.h"

struct chorale_tile {
    char *buffer; /* the whole message */
    uint64_t offset, bytes;
    uint64_t pieces_moved;
    bool is_exposed; /* exposed for a direct read */
    bool is_alone;   /* the crew has nothing else to serve, so each call stays with it for longer */
};

/* For a tile that is alone. Opening a lane again takes several loads, one after another. */
#define CHORALE_ALONE_POLLS 16
#define CHORALE_ALONE_LAPS 16

/* How much of an exposed tile a receiver copies before it polls its other peers. */
#define CHORALE_EXPOSED_PIECE_BYTES (256 * 1024)

enum chorale_tile_state {
    CHORALE_TILE_BLOCKED, /* nothing moved */
    CHORALE_TILE_MOVING,
    CHORALE_TILE_DONE,
    CHORALE_TILE_MISMATCH /* the sender's signature is in chorale_lane_header() */
};

/* Tiles start on whole lines, so the last ones may be short or empty. */
CHORALE_INLINE uint64_t chorale_tile_stride(uint64_t bytes, uint32_t workers)
{
    uint64_t lines = (bytes + CHORALE_LINE_BYTES - 1) / CHORALE_LINE_BYTES;
    return (workers && lines > workers ? (lines + workers - 1) / workers : 1) * CHORALE_LINE_BYTES;
}

/* How many of the `max_bytes` from `start` on lie below `end`. */
CHORALE_INLINE uint64_t chorale_bytes_within(uint64_t start, uint64_t max_bytes, uint64_t end)
{
    return start >= end ? 0 : end - start < max_bytes ? end - start : max_bytes;
}

CHORALE_INLINE struct chorale_tile chorale_tile_cut(void *buffer, uint64_t bytes, uint32_t workers,
                                                    uint32_t worker)
{
    uint64_t stride = chorale_tile_stride(bytes, workers);
    struct chorale_tile tile;
    tile.buffer = (char *)buffer;
    tile.offset = worker * stride;
    tile.bytes = chorale_bytes_within(tile.offset, stride, bytes);
    tile.pieces_moved = 0;
    tile.is_exposed = tile.is_alone = false;
    return tile;
}

/* Goes on to the next piece. Only the leader gets the notice for this one. */
CHORALE_INLINE struct chorale_notice chorale_tile_advance(struct chorale_crew crew,
                                                          struct chorale_lane *lane, uint32_t bytes)
{
    struct chorale_notice none = {NULL, 0, 0, 0};
    if (chorale_crew_leads(crew))
        return chorale_lane_advance(lane, bytes);
    lane->piece++;
    return none;
}

/* S2 or R2, after a barrier that shows that the whole crew has done its part. */
CHORALE_INLINE void chorale_tile_notify(const chorale_notice_sink *sink,
                                        struct chorale_notice notice)
{
    if (!notice.semaphore)
        return;
    chorale_semaphore_fence();
    chorale_notice_send(sink, notice);
}

/* A crew with an odd number of warps keeps its first for polls and fences, which then overlap the
 * copy of the next piece. */
CHORALE_INLINE void chorale_tile_copy(struct chorale_crew crew, struct chorale_end source,
                                      struct chorale_end sink, uint32_t bytes)
{
    uint32_t spared = crew.size > 32 ? crew.size & 32 : 0;
    struct chorale_crew copiers = {crew.member - spared, crew.size - spared, crew.barrier};
    if (crew.member >= spared)
        chorale_crew_copy(copiers, source, sink, bytes);
}

/* Lets a network transport move a piece straight from or to the user's buffer. Returns whether the
 * piece at `start` then needs no copy.
 *
 * The lane's credits make that safe, with no extra message. A lap is `depth` pieces. A sender does
 * it for a piece that has another a lap behind it, since that later piece cannot go until the first
 * has arrived. A receiver does it for the later piece, which cannot come before R2. */
CHORALE_INLINE bool chorale_tile_try_zero_copy(const chorale_notice_sink *sink,
                                               const struct chorale_lane *lane,
                                               const struct chorale_tile *tile, uint64_t start)
{
#ifdef __CUDACC__
    return false;
#else
    if (lane->posted_to == CHORALE_MAPPED || !sink->add_zero_copy_range)
        return false;
    uint64_t lap = (uint64_t)lane->depth * lane->slot_bytes, at = start + (lane->sends ? 0 : lap);
    bool has_next_lap = start + lap < tile->bytes;
    struct chorale_zero_copy_range range = {
        chorale_lane_slot(lane), tile->buffer + tile->offset + (has_next_lap ? at : 0),
        (uint32_t)chorale_bytes_within(at, lane->slot_bytes, tile->bytes), lane->posted_to};
    if (has_next_lap)
        sink->add_zero_copy_range(sink->transport, &range);
    return lane->sends ? has_next_lap : start >= lap;
#endif
}

CHORALE_INLINE bool chorale_tile_may_move(struct chorale_crew crew, struct chorale_lane *lane,
                                          uint32_t polls)
{
    bool is_ready = false;
    for (; chorale_crew_leads(crew) && polls && !is_ready; polls--)
        is_ready = chorale_lane_ready(lane);
    return chorale_crew_any(crew, is_ready);
}

/* R1 again and then R2, after the last copy from an exposed tile. One fence puts the copy before
 * both. Returns false if the tile has been recalled. */
CHORALE_INLINE bool chorale_tile_pass_exposed(struct chorale_crew crew,
                                              const chorale_notice_sink *sink,
                                              struct chorale_lane *lane)
{
    bool has_passed = false;
    chorale_crew_sync(crew);
    if (chorale_crew_leads(crew)) {
        chorale_semaphore_fence();
        has_passed = chorale_lane_ready(lane);
        if (has_passed)
            chorale_notice_send(sink, chorale_lane_advance(lane, 0));
    }
    has_passed = chorale_crew_any(crew, has_passed);
    lane->piece += has_passed && !chorale_crew_leads(crew);
    return has_passed;
}

/* Copies the piece that is next, whose slot is ready, and returns its bytes. */
CHORALE_INLINE uint32_t chorale_tile_copy_piece(struct chorale_crew crew,
                                                const chorale_notice_sink *sink,
                                                const struct chorale_lane *lane,
                                                const struct chorale_tile *tile, bool *is_last)
{
    uint32_t piece_bytes = tile->is_exposed ? CHORALE_EXPOSED_PIECE_BYTES : lane->slot_bytes;
    uint64_t start = tile->pieces_moved * piece_bytes;
    uint32_t bytes = (uint32_t)chorale_bytes_within(start, piece_bytes, tile->bytes);
    if (bytes && !chorale_tile_try_zero_copy(sink, lane, tile, start)) {
        struct chorale_end near = {tile->buffer + tile->offset + start, false};
        struct chorale_end far = {chorale_lane_slot(lane), !tile->is_exposed};
        if (tile->is_exposed)
            far.address = chorale_address(chorale_lane_header(lane)->note + tile->offset + start);
        chorale_tile_copy(crew, lane->sends ? near : far, lane->sends ? far : near, bytes);
    }
    *is_last = start + bytes == tile->bytes;
    return bytes;
}

/* Writes or reads what the first piece carries. Returns whether the signatures agree. */
CHORALE_INLINE bool chorale_tile_open(struct chorale_crew crew, const struct chorale_lane *lane,
                                      struct chorale_signature signature, uint64_t note,
                                      struct chorale_tile *tile)
{
    struct chorale_slot_header *header = chorale_lane_header(lane);
    if (lane->sends && chorale_crew_leads(crew))
        chorale_lane_sign(lane, signature, note);
    if (lane->sends)
        return true;
    tile->is_exposed = header->note;
    return chorale_signature_equal(header->signature, signature);
}

/* One barrier both ends a piece and begins the next. */
CHORALE_INLINE enum chorale_tile_state chorale_tile_move(struct chorale_crew crew,
                                                         const chorale_notice_sink *sink,
                                                         struct chorale_lane *lane,
                                                         struct chorale_signature signature,
                                                         struct chorale_tile *tile)
{
    const uint32_t polls = tile->is_alone ? CHORALE_ALONE_POLLS : 1;
    if (!chorale_tile_may_move(crew, lane, polls)) /* S1 or R1 */
        return CHORALE_TILE_BLOCKED;
    if (!tile->pieces_moved && !chorale_tile_open(crew, lane, signature, 0, tile))
        return CHORALE_TILE_MISMATCH;
    for (uint32_t left = lane->depth * (tile->is_alone ? CHORALE_ALONE_LAPS : 1);;) {
        bool is_last;
        uint32_t bytes = chorale_tile_copy_piece(crew, sink, lane, tile, &is_last);
        if (tile->is_exposed && is_last)
            return chorale_tile_pass_exposed(crew, sink, lane) ? CHORALE_TILE_DONE
                                                               : CHORALE_TILE_BLOCKED;
        tile->pieces_moved++;
        struct chorale_notice notice = {NULL, 0, 0, 0};
        if (!tile->is_exposed)
            notice = chorale_tile_advance(crew, lane, bytes);
        bool goes_on = !is_last && --left;
        bool is_ready = chorale_tile_may_move(crew, lane, goes_on);
        chorale_tile_notify(sink, notice);
        if (!is_ready && !(goes_on && polls > 1 && chorale_tile_may_move(crew, lane, polls)))
            return is_last ? CHORALE_TILE_DONE : CHORALE_TILE_MOVING;
    }
}

/* These three move a bounded part of a tile, and never wait for long: the caller repeats them until
 * the tile is done, serving other peers and checking for abort in between. An empty tile still
 * takes one piece. Sync the crew before opening the lane again. */

CHORALE_INLINE enum chorale_tile_state chorale_send_tile(struct chorale_crew crew,
                                                         const chorale_notice_sink *sink,
                                                         struct chorale_lane *lane,
                                                         struct chorale_signature signature,
                                                         struct chorale_tile *tile)
{
    lane->sends = true; /* as it was opened; saying so lets the compiler drop the other half */
    tile->is_exposed = false;
    return chorale_tile_move(crew, sink, lane, signature, tile);
}

/* Sends by exposing the tile. `address` is the message's address as the receiver sees it. Only the
 * leader's value is used, and only until the first piece has gone. */
CHORALE_INLINE enum chorale_tile_state
chorale_expose_tile(struct chorale_crew crew, const chorale_notice_sink *sink,
                    struct chorale_lane *lane, struct chorale_signature signature, uint64_t address,
                    struct chorale_tile *tile)
{
    lane->sends = true;
    if (tile->is_exposed)
        return chorale_crew_any(crew, chorale_crew_leads(crew) && chorale_lane_is_drained(lane))
                   ? CHORALE_TILE_DONE
                   : CHORALE_TILE_BLOCKED;
    if (!chorale_tile_may_move(crew, lane, 1)) /* S1 */
        return CHORALE_TILE_BLOCKED;
    chorale_tile_open(crew, lane, signature, address, tile);
    chorale_tile_notify(sink, chorale_tile_advance(crew, lane, 0));
    tile->is_exposed = true;
    return CHORALE_TILE_MOVING;
}

/* Recalls an exposed tile that is not done. For one thread of the sender. A fence must follow. */
CHORALE_INLINE void chorale_recall_tile(struct chorale_lane lane)
{
    lane.piece--;
    chorale_semaphore_set(&chorale_lane_header(&lane)->data_ready, lane.piece);
}

CHORALE_INLINE enum chorale_tile_state chorale_recv_tile(struct chorale_crew crew,
                                                         const chorale_notice_sink *sink,
                                                         struct chorale_lane *lane,
                                                         struct chorale_signature signature,
                                                         struct chorale_tile *tile)
{
    lane->sends = false;
    return chorale_tile_move(crew, sink, lane, signature, tile);
}

#endif
