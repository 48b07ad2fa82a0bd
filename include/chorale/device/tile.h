/* A message is cut into one tile for each worker, and a tile goes through a lane piece by piece. */
#ifndef CHORALE_DEVICE_TILE_H
#define CHORALE_DEVICE_TILE_H

#include "crew.h"
#include "fifo.h"
#include "lane.h"

struct chorale_tile {
    char *buffer; /* the whole message */
    uint64_t offset, bytes;
    uint64_t pieces_moved;
};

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

/* How many of the `most` bytes from `start` on lie below `end`. */
CHORALE_INLINE uint64_t chorale_bytes_within(uint64_t start, uint64_t most, uint64_t end)
{
    return start >= end ? 0 : end - start < most ? end - start : most;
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
    return tile;
}

/* Moves the piece that is next, whose slot is ready. Returns whether it was the last. */
CHORALE_INLINE bool chorale_tile_move_piece(struct chorale_crew crew, const chorale_outlet *outlet,
                                            struct chorale_lane *lane, struct chorale_tile *tile)
{
    uint64_t start = tile->pieces_moved++ * lane->slot_bytes;
    uint32_t bytes = (uint32_t)chorale_bytes_within(start, lane->slot_bytes, tile->bytes);
    if (bytes)
        chorale_crew_copy(crew, tile->buffer + tile->offset + start, chorale_lane_slot(lane), bytes,
                          lane->sends);
    chorale_crew_sync(crew);
    if (chorale_crew_leads(crew)) {
        struct chorale_notice notice = chorale_lane_advance(lane, bytes);
        chorale_semaphore_fence(); /* S2 or R2 */
        chorale_notice_send(outlet, notice);
    } else {
        lane->piece++;
    }
    return start + bytes == tile->bytes;
}

CHORALE_INLINE enum chorale_tile_state
chorale_tile_move(struct chorale_crew crew, const chorale_outlet *outlet, struct chorale_lane *lane,
                  struct chorale_signature signature, struct chorale_tile *tile)
{
    bool leads = chorale_crew_leads(crew);
    for (uint32_t moved = 0; moved < lane->depth; moved++) {
        if (!chorale_crew_any(crew, leads && chorale_lane_ready(lane))) /* S1 or R1 */
            return moved ? CHORALE_TILE_MOVING : CHORALE_TILE_BLOCKED;
        struct chorale_signature *carried = &chorale_lane_header(lane)->signature;
        if (!tile->pieces_moved && lane->sends && leads)
            *carried = signature;
        if (!tile->pieces_moved && !lane->sends &&
            chorale_crew_any(crew, leads && !chorale_signature_equal(*carried, signature)))
            return CHORALE_TILE_MISMATCH;
        if (chorale_tile_move_piece(crew, outlet, lane, tile))
            return CHORALE_TILE_DONE;
    }
    return CHORALE_TILE_MOVING;
}

/* These two move up to one lane's worth of a tile, and never wait: the caller repeats them until
 * the tile is done, serving other peers and checking for abort in between. An empty tile still
 * takes one piece. Sync the crew before opening the lane again. */

CHORALE_INLINE enum chorale_tile_state
chorale_send_tile(struct chorale_crew crew, const chorale_outlet *outlet, struct chorale_lane *lane,
                  struct chorale_signature signature, struct chorale_tile *tile)
{
    lane->sends = true; /* as it was opened; saying so lets the compiler drop the other half */
    return chorale_tile_move(crew, outlet, lane, signature, tile);
}

CHORALE_INLINE enum chorale_tile_state
chorale_recv_tile(struct chorale_crew crew, const chorale_outlet *outlet, struct chorale_lane *lane,
                  struct chorale_signature signature, struct chorale_tile *tile)
{
    lane->sends = false;
    return chorale_tile_move(crew, outlet, lane, signature, tile);
}

#endif
