/* Sends a tile from one registered buffer to another, by RDMA writes that the sender's NIC makes.
 * Each worker settles that for its own tile, on its own lane (see lane.h), and copies nothing.
 *
 *   D1 A sender whose tile is registered, and more than the lane holds, sends an offer: an empty
 *      piece with the signature and a note. Staging so much would also wait for the
 *      receiver, so no send blocks that otherwise would not.
 *   D2 The receiver checks the signature, and answers with its tile's address and key. If its
 *      buffer is not registered, the address is 0, and the tile is staged as any other.
 *   D3 The sender sends empty pieces, with a write ahead of each. The receiver credits them.
 *   D4 The sender is done once the lane is drained.
 *
 * A rank whose call fails revokes its keys before the caller has the buffers back; see
 * net_revoke_windows(). A write then fails, and its piece never arrives. */
#ifndef COLLECTIVES_EXEC_RDMA_TILE_H
#define COLLECTIVES_EXEC_RDMA_TILE_H

#include <chorale/device/detail/tile.h>

#include "transports/core/net_region.h"

/* A write does not pass through a slot, so it can be large, and the proxy posts few. */
#define RDMA_PIECE_BYTES (1024 * 1024)

#define RDMA_OFFER_NOTE 1

enum rdma_phase { RDMA_UNDECIDED, RDMA_OFFERED, RDMA_WRITING, RDMA_STAGED };

/* D2. It lies in the `peer_line` of the lane's head, because the lane in the other direction may be
 * busy with the receiver's own sends. */
struct rdma_answer {
    uint64_t ready; /* the semaphore: the count of pieces up to the offer */
    uint64_t address;
    struct net_key key;
};

/* One end of a tile. */
struct rdma_tile {
    const chorale_notice_sink *sink;
    const struct chorale_link *link;
    struct chorale_lane *lane;
    struct chorale_tile *tile;
    struct chorale_signature signature;
    uint32_t key;
    uint8_t *phase;
};

CHORALE_INLINE struct rdma_answer *rdma_answer_in(struct chorale_lane_head *head)
{
    return (struct rdma_answer *)head->peer_line;
}

CHORALE_INLINE uint64_t rdma_tile_address(const struct rdma_tile *rdma)
{
    return (uintptr_t)rdma->tile->buffer + rdma->tile->offset;
}

CHORALE_INLINE bool rdma_tile_has_moved_all(const struct rdma_tile *rdma)
{
    return rdma->tile->pieces_moved * RDMA_PIECE_BYTES >= rdma->tile->bytes;
}

/* S2 or R2 of an empty piece. */
CHORALE_INLINE void rdma_tile_pass_piece(const struct rdma_tile *rdma)
{
    struct chorale_notice notice = chorale_lane_advance(rdma->lane, 0);
    chorale_semaphore_fence();
    chorale_notice_post(rdma->sink, notice);
}

CHORALE_INLINE enum chorale_tile_state rdma_tile_offer(const struct rdma_tile *rdma) /* D1 */
{
    struct chorale_lane *lane = rdma->lane;
    if (rdma->tile->bytes <= (uint64_t)lane->depth * lane->slot_bytes ||
        !net_find_region(rdma->link, rdma->key)) {
        *rdma->phase = RDMA_STAGED;
        return CHORALE_TILE_MOVING;
    }
    if (!chorale_lane_ready(lane))
        return CHORALE_TILE_BLOCKED;
    chorale_lane_sign(lane, rdma->signature, RDMA_OFFER_NOTE);
    rdma_tile_pass_piece(rdma);
    *rdma->phase = RDMA_OFFERED;
    return CHORALE_TILE_MOVING;
}

CHORALE_INLINE enum chorale_tile_state rdma_tile_answer(const struct rdma_tile *rdma) /* D2 */
{
    struct chorale_lane *lane = rdma->lane;
    if (!chorale_lane_ready(lane))
        return CHORALE_TILE_BLOCKED;
    const struct chorale_slot_header *header = chorale_lane_header(lane);
    if (!chorale_signature_equal(header->signature, rdma->signature))
        return CHORALE_TILE_MISMATCH;
    *rdma->phase = RDMA_STAGED;
    if (header->note != RDMA_OFFER_NOTE)
        return CHORALE_TILE_MOVING;
    const struct net_region *region = net_find_region(rdma->link, rdma->key);
    struct rdma_answer *answer = rdma_answer_in(lane->far);
    answer->address = region ? rdma_tile_address(rdma) : 0;
    if (region) {
        answer->key = region->remote_key;
        *rdma->phase = RDMA_WRITING;
    }
    struct chorale_notice notice = {&answer->ready, lane->piece + 1,
                                    sizeof *answer - sizeof answer->ready, lane->posted_to};
    chorale_semaphore_fence();
    chorale_notice_post(rdma->sink, notice);
    rdma_tile_pass_piece(rdma);
    return CHORALE_TILE_MOVING;
}

CHORALE_INLINE enum chorale_tile_state rdma_tile_take_answer(const struct rdma_tile *rdma)
{
    const struct rdma_answer *answer = rdma_answer_in(rdma->lane->near);
    if (chorale_semaphore_read(&answer->ready) != rdma->lane->piece)
        return CHORALE_TILE_BLOCKED;
    *rdma->phase = answer->address ? RDMA_WRITING : RDMA_STAGED;
    return CHORALE_TILE_MOVING;
}

/* The write goes ahead of the lane's next piece. */
CHORALE_INLINE void rdma_tile_add_write(const struct rdma_tile *rdma, struct net_write write)
{
#ifdef __CUDACC__
    const chorale_notice_sink *sink = rdma->sink;
    if (sink->nic_routes) { /* D1 has connected the queue */
        chorale::detail::nic_post(sink->nic_routes[rdma->lane->posted_to].queue,
                                  {sink->fifo.abort, sink->stall}, net_write_request(&write), {});
        return;
    }
#endif
    net_add_write(rdma->link, chorale_lane_notice(rdma->lane, 0), write);
}

CHORALE_INLINE enum chorale_tile_state rdma_tile_write(const struct rdma_tile *rdma) /* D3, D4 */
{
    struct chorale_lane *lane = rdma->lane;
    if (rdma_tile_has_moved_all(rdma))
        return chorale_lane_is_drained(lane) ? CHORALE_TILE_DONE : CHORALE_TILE_BLOCKED;
    if (!chorale_lane_ready(lane))
        return CHORALE_TILE_BLOCKED;
    /* If the window has closed since D1, the write fails, which is better than waiting. */
    const struct net_region *region = &net_window_of(rdma->link, rdma->key)->region;
    const struct rdma_answer *answer = rdma_answer_in(lane->near);
    uint64_t start = rdma->tile->pieces_moved++ * RDMA_PIECE_BYTES;
    struct net_write write = {
        rdma_tile_address(rdma) + start, answer->address + start,
        (uint32_t)chorale_bytes_within(start, RDMA_PIECE_BYTES, rdma->tile->bytes),
        region->local_key, answer->key};
    rdma_tile_add_write(rdma, write);
    rdma_tile_pass_piece(rdma);
    return CHORALE_TILE_MOVING;
}

CHORALE_INLINE enum chorale_tile_state rdma_tile_credit(const struct rdma_tile *rdma) /* D3 */
{
    if (!chorale_lane_ready(rdma->lane))
        return CHORALE_TILE_BLOCKED;
    rdma->tile->pieces_moved++;
    rdma_tile_pass_piece(rdma);
    return rdma_tile_has_moved_all(rdma) ? CHORALE_TILE_DONE : CHORALE_TILE_MOVING;
}

/* Takes one step, in any phase but RDMA_STAGED. It is for one thread, and never waits. */
CHORALE_INLINE enum chorale_tile_state rdma_tile_advance(const struct rdma_tile *rdma)
{
    if (!rdma->lane->sends)
        return *rdma->phase == RDMA_UNDECIDED ? rdma_tile_answer(rdma) : rdma_tile_credit(rdma);
    return *rdma->phase == RDMA_UNDECIDED ? rdma_tile_offer(rdma)
           : *rdma->phase == RDMA_OFFERED ? rdma_tile_take_answer(rdma)
                                          : rdma_tile_write(rdma);
}

#endif
