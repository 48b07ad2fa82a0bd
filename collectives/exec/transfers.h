/* Runs a group's sends and receives, on a CPU rank or in a kernel. */
#ifndef COLLECTIVES_EXEC_TRANSFERS_H
#define COLLECTIVES_EXEC_TRANSFERS_H

#include <chorale/device/tile.h>

#include "collectives/exec/signature.h"

/* In a list, sends come before receives, and each kind is sorted by peer and then by the order of
 * the calls. A queue is the run of one kind for one peer. */
struct transfer {
    void *buffer;
    uint64_t bytes;
    uint32_t key; /* of the registration that a send offers, if any */
    uint32_t peer : 20;
    uint32_t queue_end : 12; /* the index after its queue */
};

/* The least that is worth giving a worker of its own. */
#define TRANSFER_TILE_BYTES 16384

/* It follows from `bytes` alone, so both ends agree. */
CHORALE_INLINE uint32_t transfer_workers(uint64_t bytes, uint32_t most)
{
    uint64_t tiles = (bytes + TRANSFER_TILE_BYTES - 1) / TRANSFER_TILE_BYTES;
    return tiles > most ? most : tiles ? (uint32_t)tiles : 1;
}

/* Kept at the index where the queue starts. Starts zeroed. */
struct queue_state {
    uint64_t pieces_moved;
    uint32_t finished; /* transfers */
};

struct transfer_work {
    const struct transfer *list;
    struct queue_state *states;
    const struct chorale_link *links; /* by peer */
    const struct chorale_lane_set *lanes;
    const chorale_outlet *outlet;
    uint32_t worker, most_workers;
};

struct transfer_outcome {
    enum chorale_tile_state state;
    const struct transfer *transfer; /* one that is blocked, or that does not match */
    struct chorale_signature theirs; /* after a mismatch */
};

/* Moves what it can of one queue, which has not finished. */
CHORALE_INLINE struct transfer_outcome
queue_advance(struct chorale_crew crew, const struct transfer_work *work, uint32_t head, bool sends)
{
    struct queue_state state = work->states[head];
    struct transfer_outcome outcome = {
        CHORALE_TILE_DONE, &work->list[head + state.finished], {0, 0}};
    const struct transfer *transfer = outcome.transfer;
    uint32_t workers = transfer_workers(transfer->bytes, work->most_workers);
    if (work->worker < workers) {
        struct chorale_lane lane =
            chorale_lane_open(&work->links[transfer->peer], work->lanes, work->worker, sends);
        struct chorale_tile tile =
            chorale_tile_cut(transfer->buffer, transfer->bytes, workers, work->worker);
        struct chorale_signature signature = signature_of_transfer(transfer->bytes);
        tile.pieces_moved = state.pieces_moved;
        outcome.state = sends ? chorale_send_tile(crew, work->outlet, &lane, signature, &tile)
                              : chorale_recv_tile(crew, work->outlet, &lane, signature, &tile);
        state.pieces_moved = tile.pieces_moved;
        if (outcome.state == CHORALE_TILE_MISMATCH)
            outcome.theirs = chorale_lane_header(&lane)->signature;
    } else {
        chorale_crew_sync(crew); /* all must have read the state before it changes */
    }
    if (outcome.state == CHORALE_TILE_DONE) {
        state.pieces_moved = 0;
        state.finished++;
    }
    if (chorale_crew_leads(crew))
        work->states[head] = state;
    chorale_crew_sync(crew);
    return outcome;
}

/* Gives one turn to each queue from `first` up to `end`, and never waits. */
CHORALE_INLINE struct transfer_outcome transfers_advance(struct chorale_crew crew,
                                                         const struct transfer_work *work,
                                                         uint32_t first, uint32_t end, bool sends)
{
    struct transfer_outcome all = {CHORALE_TILE_DONE, NULL, {0, 0}};
    bool moved = false;
    for (uint32_t head = first; head < end; head = work->list[head].queue_end) {
        uint32_t length = work->list[head].queue_end - head;
        if (work->states[head].finished == length)
            continue;
        struct transfer_outcome outcome = queue_advance(crew, work, head, sends);
        if (outcome.state == CHORALE_TILE_MISMATCH)
            return outcome;
        moved |= outcome.state != CHORALE_TILE_BLOCKED;
        if (work->states[head].finished < length)
            all.transfer = outcome.transfer;
    }
    if (all.transfer)
        all.state = moved ? CHORALE_TILE_MOVING : CHORALE_TILE_BLOCKED;
    return all;
}

#endif
