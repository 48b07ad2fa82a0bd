/* A shared lane is a lane (see lane.h) that all of a plan's workers use together. Plans cross the
 * network on these. A worker's slices are sized for the cache, and a NIC needs far larger writes,
 * so a piece holds one slice of every worker, and on a side that packs, of several moves.
 *
 * Every worker makes the same moves. The boxes may be in host memory, where a GPU's reads of one
 * line cross the bus one after another. So only the first worker touches a semaphore or a
 * signature:
 *
 *   B1 The first worker does S1 or R1, writes or checks any signature, and releases `pieces_ready`.
 *   B2 The others acquire that.
 *
 * In place of S2 or R2:
 *
 *   A1 After its last move of a piece, a worker releases its work and counts its arrival.
 *   A2 The last to arrive acquires the others' work, notes the piece as done, and does S2 or R2.
 *
 * A worker arrives for a piece only after its A2 of the one before, so notices keep their order. */
#ifndef COLLECTIVES_EXEC_SHARED_LANE_H
#define COLLECTIVES_EXEC_SHARED_LANE_H

#include "collectives/plan/moves.h"

/* One end of a shared lane. It is in the executor's own memory, since the boxes may be the host's,
 * where a GPU's atomics are slow. A struct worker_position for each worker follows it. */
struct shared_lane_state {
    uint64_t pieces_done, pieces_ready;
    uint32_t arrivals[CHORALE_MAX_DEPTH]; /* by slot */
};

struct worker_position {
    uint64_t piece;
    uint32_t moves, bytes; /* that are in the piece so far */
};

struct shared_link {
    struct chorale_link link;
    char *states; /* by shared_lane_index(); NULL if each worker has its own lanes to this entry */
};

/* The shared lanes of one call. */
struct shared_lanes {
    const struct shared_link *links; /* by entry of the rank table; NULL if the job has none */
    struct chorale_lane_set sets[LANES_PAIR];
    uint32_t max_workers;
};

/* One worker's view of one end. */
struct shared_lane {
    struct chorale_lane lane;
    struct shared_lane_state *state;
    uint32_t moves, bytes;
};

#define SHARED_LANE_STATES (2 * LANES_PAIR)

CHORALE_INLINE uint32_t shared_lane_index(uint32_t lane_class, bool sends)
{
    return 2 * lane_class + sends;
}

CHORALE_INLINE size_t shared_lane_state_bytes(uint32_t max_workers)
{
    return sizeof(struct shared_lane_state) + max_workers * sizeof(struct worker_position);
}

CHORALE_INLINE struct worker_position *shared_lane_positions(struct shared_lane_state *state)
{
    return (struct worker_position *)(state + 1);
}

CHORALE_INLINE struct shared_lane shared_lane_open(const struct shared_lanes *lanes,
                                                   const struct shared_link *link,
                                                   uint32_t lane_class, uint32_t worker, bool sends)
{
    struct shared_lane shared;
    shared.lane = chorale_lane_locate(&link->link, &lanes->sets[lane_class], 0, sends);
    shared.state = (struct shared_lane_state *)(link->states +
                                                shared_lane_index(lane_class, sends) *
                                                    shared_lane_state_bytes(lanes->max_workers));
    struct worker_position own = shared_lane_positions(shared.state)[worker];
    /* Only a worker that has sat out a call is behind the pieces that are done. */
    uint64_t done = chorale_semaphore_peek(&shared.state->pieces_done);
    shared.lane.piece = (int64_t)(done - own.piece) > 0 ? done : own.piece;
    shared.moves = own.moves;
    shared.bytes = own.bytes;
    return shared;
}

/* S1, R1 or B2, without waiting. */
CHORALE_INLINE bool shared_lane_ready(struct shared_lane *shared, uint32_t worker)
{
    struct chorale_lane *lane = &shared->lane;
    if (shared->moves)
        return true;
    if (worker)
        return (int64_t)(chorale_semaphore_read(&shared->state->pieces_ready) - lane->piece) > 0;
    return lane->sends ? lane->piece - chorale_semaphore_read(&lane->near->slot_free) < lane->depth
                       : chorale_lane_ready(lane);
}

#ifdef __CUDACC__
/* The end of B1. Any worker may call it, before any move. */
CHORALE_INLINE void shared_lane_pass_on(const struct shared_lane *shared)
{
    if (blockIdx.x || gridDim.x == 1 || shared->moves)
        return;
    __threadfence();
    chorale_semaphore_set(&shared->state->pieces_ready, shared->lane.piece + 1);
}
#endif

/* Where the worker's slice of the next move lies. */
CHORALE_INLINE char *shared_lane_slice(const struct shared_lane *shared, struct slice_span span)
{
    return chorale_lane_slot(&shared->lane) + packed_start(shared->bytes) + span.start;
}

/* Goes on to the next move. If this one ends its piece, the result is the notice for A2, and
 * otherwise it has no semaphore. */
CHORALE_INLINE struct chorale_notice shared_lane_advance(struct shared_lane *shared,
                                                         uint32_t worker, struct slice_span span,
                                                         bool ends_piece)
{
    struct chorale_notice notice = {NULL, 0, 0, 0};
    shared->moves++;
    shared->bytes = span.bytes ? packed_start(shared->bytes) + span.bytes : shared->bytes;
    if (ends_piece) {
        notice = chorale_lane_notice(&shared->lane, shared->bytes);
        shared->lane.piece++;
        shared->moves = shared->bytes = 0;
    }
    struct worker_position *own = &shared_lane_positions(shared->state)[worker];
    own->piece = shared->lane.piece;
    own->moves = shared->moves;
    own->bytes = shared->bytes;
    return notice;
}

/* A1 and A2. Call chorale_semaphore_fence() first, unless a kernel of one block sends the notice
 * through the FIFO, which has a fence of its own. A CPU rank is its plans' only worker. */
CHORALE_INLINE void shared_lane_arrive(const chorale_notice_sink *sink,
                                       struct shared_lane_state *state,
                                       struct chorale_notice notice)
{
#ifdef __CUDACC__
    if (uint32_t others = gridDim.x - 1) {
        __threadfence();
        if (atomicInc(&state->arrivals[notice.value % CHORALE_MAX_DEPTH], others) != others)
            return;
        __threadfence(); /* the notice goes to this GPU, or through the FIFO */
    }
#endif
    chorale_semaphore_set(&state->pieces_done, notice.value);
    chorale_notice_send(sink, notice);
}

#endif
