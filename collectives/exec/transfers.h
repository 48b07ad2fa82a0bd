/* Runs a group's transfers, which are its sends and receives, on a CPU rank or in a kernel. */
#ifndef COLLECTIVES_EXEC_TRANSFERS_H
#define COLLECTIVES_EXEC_TRANSFERS_H

#include <chorale/device/detail/packet.h>
#include <chorale/device/detail/tile.h>

#include "collectives/exec/rdma_tile.h"
#include "collectives/exec/signature.h"

#ifdef __CUDACC__
#include <chorale/device/detail/packet_tile.cuh>
#endif

/* Up to EAGER_SENDS sends of up to EAGER_BYTES finish before their receives are posted, as programs
 * written for MPI or NCCL expect. An eager transfer is one piece of the first worker's lane, which
 * keeps it in order, but it goes through a longer ring of smaller slots that lies before the lane's
 * head. */
#define EAGER_SENDS 64
#define EAGER_BYTES 1024

/* A refusal is a send or receive that failed its argument checks. Both ends count them, so that a
 * later transfer cannot match the wrong partner. The modulus is a prime, so that no round number of
 * refusals looks like none. */
#define REFUSALS_MODULUS 4093

CHORALE_INLINE uint32_t refusals_index(uint32_t peer, bool sends)
{
    return 2 * peer + sends;
}

/* Both are below the modulus. */
CHORALE_INLINE uint32_t refusals_add(uint32_t a, uint32_t b)
{
    return a + b < REFUSALS_MODULUS ? a + b : a + b - REFUSALS_MODULUS;
}

/* One send or receive. In a batch's list, sends come before receives, and each kind is grouped by
 * peer, in the order of the calls. A queue is the run of one kind for one peer. */
struct transfer {
    void *buffer;
    uint64_t bytes;
    uint32_t key; /* of the buffer's registration, or CHORALE_NO_KEY */
    uint32_t peer : 20;
    uint32_t refusals : 12; /* of earlier calls of its kind for that peer */
    uint32_t queue;         /* from 0 up */
    uint32_t queue_end;     /* the index after its queue */
};

/* The minimum capacity of a list: a launch may copy this many transfers, however few are in use. */
#define MIN_TRANSFER_CAPACITY 128

/* The kinds of network link; see net_layout.h. A transfer takes the first whose `max_bytes` it
 * fits. If that is not the basic link, an empty eager piece with its signature goes there first. So
 * all transfers to a peer are checked in one order, whatever their sizes. */
enum link_kind {
    LINK_BASIC,
    LINK_MEDIUM_TRANSFERS,
    LINK_LARGE_TRANSFERS,
    TRANSFER_LINK_KINDS,
    LINK_SMALL_PLANS = TRANSFER_LINK_KINDS,
    LINK_EXCHANGES,
    LINK_HIERARCHY,
    LINK_KINDS
};

struct net_transfer_kind {
    struct chorale_lane_set lanes;
    uint64_t max_bytes;
    uint32_t min_tile_bytes, workers;
};

struct net_transfer_layout {
    struct net_transfer_kind kinds[TRANSFER_LINK_KINDS];
    uint32_t links_per_kind; /* in the table of links */
};

/* How transfers are cut. It is the same at both ends. */
struct transfer_layout {
    struct chorale_lane_set lanes;
    uint64_t boxes_offset;     /* of the packet buffers: the eager one, then each worker's */
    uint32_t min_staged_bytes; /* smaller transfers on a mapped link go as packets */
    uint32_t workers;
    const struct net_transfer_layout
        *net; /* in the executor's memory; NULL if all links are mapped */
};

#define EAGER_SLOT_STRIDE (sizeof(struct chorale_slot_header) + EAGER_BYTES)
#define EAGER_BOX_BYTES (EAGER_SENDS * chorale_packet_half_bytes(EAGER_BYTES))

CHORALE_INLINE bool transfer_is_packets(const struct transfer_layout *layout, uint64_t bytes)
{
    return bytes < layout->min_staged_bytes;
}

CHORALE_INLINE uint32_t transfer_workers(const struct transfer_layout *layout, uint64_t bytes)
{
    /* The smallest tile that is worth a worker of its own is 2 KiB of packets, or else 16 KiB. */
    uint64_t more = bytes ? (bytes - 1) >> (transfer_is_packets(layout, bytes) ? 11 : 14) : 0;
    return more < layout->workers ? (uint32_t)more + 1 : layout->workers;
}

/* The way that one transfer takes. */
struct transfer_path {
    struct chorale_lane_set lanes;
    uint32_t workers, kind;
    bool is_packets;
};

CHORALE_INLINE struct transfer_path transfer_mapped_path(const struct transfer_layout *layout,
                                                         uint64_t bytes)
{
    struct transfer_path path = {layout->lanes, transfer_workers(layout, bytes), LINK_BASIC,
                                 transfer_is_packets(layout, bytes)};
    return path;
}

CHORALE_INLINE struct transfer_path transfer_path_of(const struct transfer_layout *layout,
                                                     const struct chorale_link *basic,
                                                     uint64_t bytes)
{
    const struct net_transfer_layout *net = layout->net;
    struct transfer_path path = transfer_mapped_path(layout, bytes);
    if (!net || !chorale_link_is_network(basic))
        return path;
    while (bytes > net->kinds[path.kind].max_bytes)
        path.kind++;
    uint64_t tiles = bytes / net->kinds[path.kind].min_tile_bytes;
    uint32_t most = net->kinds[path.kind].workers;
    path.lanes = net->kinds[path.kind].lanes;
    path.workers = tiles >= most ? most : tiles ? (uint32_t)tiles : 1;
    path.is_packets = false;
    return path;
}

CHORALE_INLINE struct chorale_signature transfer_signature(const struct transfer *transfer)
{
    return signature_after_refusals(transfer->bytes, transfer->refusals);
}

/* One worker's progress through a queue. Starts zeroed. */
struct queue_state {
    uint64_t pieces_moved;
    uint32_t finished; /* transfers */
    bool is_exposed;   /* the receiver reads the tile from the send's buffer */
    uint8_t rdma_phase;
};

/* What one worker needs to run transfers. */
struct transfer_work {
    const struct chorale_link *links; /* by kind, and then by peer */
    const struct transfer_layout *layout;
    const chorale_notice_sink *sink;
    uint64_t *zero_copy_count;
    uint32_t worker;
    const uint16_t *refusals; /* for kernels: the counts before the batch, by refusals_index() */
    bool is_alone;            /* as in struct chorale_tile */
    bool is_all_mapped; /* as a constant, it lets the compiler drop the code for network links */
};

/* Adds the refusals of earlier batches to a transfer's count. A graph's arguments hold only those
 * of its own batch. */
CHORALE_INLINE struct transfer transfer_counted(const struct transfer_work *work,
                                                struct transfer transfer, bool sends)
{
#ifdef __CUDACC__
    transfer.refusals =
        refusals_add(transfer.refusals, work->refusals[refusals_index(transfer.peer, sends)]);
#else
    (void)work, (void)sends;
#endif
    return transfer;
}

struct transfer_outcome {
    enum chorale_tile_state state;
    const struct transfer *transfer; /* the one that was tried */
    struct chorale_signature theirs; /* after a mismatch */
};

CHORALE_INLINE struct chorale_lane transfer_lane(const struct transfer_work *work,
                                                 const struct chorale_link *link,
                                                 const struct chorale_lane_set *lanes,
                                                 bool is_eager, bool sends)
{
    struct chorale_lane lane = chorale_lane_open(link, lanes, work->worker, sends);
    if (is_eager) {
        lane.slot_bytes = EAGER_BYTES;
        lane.depth = EAGER_SENDS;
        lane.slots_offset = -(int32_t)(EAGER_SENDS * EAGER_SLOT_STRIDE);
    }
    return lane;
}

CHORALE_INLINE void transfer_count_zero_copy(const struct transfer_work *work)
{
    if (work->worker == 0)
        chorale_semaphore_set(work->zero_copy_count, *work->zero_copy_count + 1);
}

/* A worker exposes its tile for a direct read if the peer has mapped the buffer, and otherwise
 * stages it. */
CHORALE_INLINE enum chorale_tile_state
transfer_send(struct chorale_crew crew, const struct transfer_work *work,
              const struct transfer *transfer, struct chorale_lane *lane, struct chorale_tile *tile)
{
    struct chorale_signature signature = transfer_signature(transfer);
    bool leads = chorale_crew_leads(crew);
    bool may_expose = transfer->key != CHORALE_NO_KEY && !tile->pieces_moved && !tile->is_exposed;
    uint64_t address = 0;
    if (may_expose && leads)
        address = chorale_window_translate(work->links[transfer->peer].windows, transfer->key,
                                           (uintptr_t)transfer->buffer);
    if (!tile->is_exposed && !(may_expose && chorale_crew_any(crew, address)))
        return chorale_send_tile(crew, work->sink, lane, signature, tile);
    enum chorale_tile_state state =
        chorale_expose_tile(crew, work->sink, lane, signature, address, tile);
    if (state == CHORALE_TILE_DONE && leads)
        transfer_count_zero_copy(work);
    return state;
}

/* The leader does the work, and only its result is exact. The rest of the crew gets MOVING or
 * BLOCKED. */
CHORALE_INLINE enum chorale_tile_state
transfer_by_rdma(struct chorale_crew crew, const struct transfer_work *work, struct rdma_tile rdma)
{
    enum chorale_tile_state state = CHORALE_TILE_BLOCKED;
    chorale_crew_sync(crew); /* all must have opened the lane before its counts change */
    if (chorale_crew_leads(crew))
        state = rdma_tile_advance(&rdma);
    if (state == CHORALE_TILE_DONE && rdma.lane->sends)
        transfer_count_zero_copy(work);
    bool has_moved =
        chorale_crew_any(crew, state == CHORALE_TILE_MOVING || state == CHORALE_TILE_DONE);
    return has_moved && !chorale_crew_leads(crew) ? CHORALE_TILE_MOVING : state;
}

#ifdef __CUDACC__
CHORALE_INLINE chorale::packet_box transfer_packet_box(const struct transfer_layout *layout,
                                                       uint32_t worker, bool is_eager)
{
    uint64_t own_offset = layout->boxes_offset + EAGER_BOX_BYTES +
                          worker * chorale_packet_box_bytes(CHORALE_PACKET_TILE_BYTES);
    chorale::packet_box eager = {layout->boxes_offset, EAGER_BYTES, EAGER_SENDS, 0},
                        own = {own_offset, CHORALE_PACKET_TILE_BYTES, 2, 1};
    return is_eager ? eager : own;
}

CHORALE_INLINE chorale::packet_tile transfer_packet_tile(const struct transfer_work *work,
                                                         const struct chorale_link *link,
                                                         const struct transfer *transfer,
                                                         const struct chorale_lane *lane,
                                                         bool is_eager)
{
    return {*link, *lane, transfer_packet_box(work->layout, work->worker, is_eager),
            static_cast<uint32_t>(transfer->bytes), static_cast<uint16_t>(transfer->refusals)};
}
#endif

/* Whether the next piece has arrived, in the eager slots or packet buffer if `is_eager`, and
 * otherwise in the ordinary ones. */
CHORALE_INLINE bool transfer_peek(const struct transfer_work *work, const struct transfer *receive,
                                  bool is_eager, struct chorale_signature *theirs)
{
    const struct chorale_link *link = &work->links[receive->peer];
    const struct transfer_path path = transfer_path_of(work->layout, link, 0);
    struct chorale_lane lane = transfer_lane(work, link, &path.lanes, is_eager, false);
    if (chorale_lane_ready(&lane)) {
        *theirs = chorale_lane_header(&lane)->signature;
        return true;
    }
#ifdef __CUDACC__
    uint32_t bytes;
    uint16_t refusals;
    if (path.is_packets &&
        transfer_packet_tile(work, link, receive, &lane, is_eager).peek(bytes, refusals)) {
        *theirs = signature_after_refusals(bytes, refusals);
        return true;
    }
#endif
    return false;
}

/* Detects a receive that would block for ever, because its send has another size and went to other
 * slots. That takes further loads, so only one thread of the first worker checks, once a receive
 * has long been waiting for its first piece. */
CHORALE_INLINE bool transfer_is_mismatched(const struct transfer_work *work,
                                           const struct transfer *receive,
                                           struct chorale_signature *theirs)
{
    return work->worker == 0 &&
           (transfer_peek(work, receive, true, theirs) ||
            transfer_peek(work, receive, false, theirs)) &&
           !chorale_signature_equal(*theirs, transfer_signature(receive));
}

CHORALE_INLINE enum chorale_tile_state
transfer_move(struct chorale_crew crew, const struct transfer_work *work,
              const struct transfer *transfer, const struct transfer_path *path,
              struct chorale_lane *lane, struct chorale_tile *tile)
{
#ifndef __CUDACC__
    (void)path;
#else
    if (path->is_packets) {
        chorale::packet_tile packets = transfer_packet_tile(
            work, &work->links[transfer->peer], transfer, lane, transfer->bytes <= EAGER_BYTES);
        bool has_moved = lane->sends ? packets.send(crew, *tile) : packets.receive(crew, *tile);
        return has_moved ? CHORALE_TILE_DONE : CHORALE_TILE_BLOCKED;
    }
#endif
    return lane->sends
               ? transfer_send(crew, work, transfer, lane, tile)
               : chorale_recv_tile(crew, work->sink, lane, transfer_signature(transfer), tile);
}

/* Moves what it can of the queue that starts at `first`, which has not finished. It never waits. */
CHORALE_INLINE struct transfer_outcome queue_advance(struct chorale_crew crew,
                                                     const struct transfer_work *work,
                                                     const struct transfer *first,
                                                     struct queue_state *saved, bool sends)
{
    struct queue_state state = *saved;
    struct transfer_outcome outcome = {CHORALE_TILE_DONE, first + state.finished, {0, 0}};
    const struct transfer counted = transfer_counted(work, *outcome.transfer, sends),
                          *transfer = &counted;
    const struct chorale_link *link = &work->links[transfer->peer];
    struct transfer_path path = work->is_all_mapped
                                    ? transfer_mapped_path(work->layout, transfer->bytes)
                                    : transfer_path_of(work->layout, link, transfer->bytes);
    if (work->worker < path.workers) {
        /* The piece that announces a transfer counts as the first worker's first. */
        bool announces = path.kind != LINK_BASIC && work->worker == 0 && !state.pieces_moved;
        bool has_announced = path.kind != LINK_BASIC && work->worker == 0 && state.pieces_moved;
        uint64_t bytes = announces ? 0 : transfer->bytes;
        if (announces)
            path.lanes = work->layout->net->kinds[LINK_BASIC].lanes;
        else if (path.kind != LINK_BASIC)
            link += (size_t)path.kind * work->layout->net->links_per_kind;
        struct chorale_lane lane =
            transfer_lane(work, link, &path.lanes, bytes <= EAGER_BYTES, sends);
        if (work->is_all_mapped)
            lane.posted_to = CHORALE_MAPPED;
        struct chorale_tile tile =
            chorale_tile_cut(transfer->buffer, bytes, path.workers, work->worker);
        tile.pieces_moved = state.pieces_moved - has_announced;
        tile.is_exposed = state.is_exposed;
        tile.is_alone = work->is_alone;
        if (path.kind == LINK_LARGE_TRANSFERS && !announces && link->writes &&
            state.rdma_phase != RDMA_STAGED) {
            struct rdma_tile rdma = {
                work->sink,       link, &lane, &tile, transfer_signature(transfer), transfer->key,
                &state.rdma_phase};
            outcome.state = transfer_by_rdma(crew, work, rdma);
        } else {
            outcome.state = transfer_move(crew, work, transfer, &path, &lane, &tile);
        }
        if (announces && outcome.state == CHORALE_TILE_DONE)
            outcome.state = CHORALE_TILE_MOVING;
        state.pieces_moved = tile.pieces_moved + has_announced;
        state.is_exposed = tile.is_exposed;
        if (outcome.state == CHORALE_TILE_MISMATCH)
            outcome.theirs = chorale_lane_header(&lane)->signature;
    } else {
        chorale_crew_sync(crew); /* all must have read the state before it changes */
    }
    if (outcome.state == CHORALE_TILE_DONE) {
        state.pieces_moved = 0;
        state.is_exposed = false;
        state.rdma_phase = RDMA_UNDECIDED;
        state.finished++;
    }
    if (chorale_crew_leads(crew))
        *saved = state;
    chorale_crew_sync(crew);
    return outcome;
}

/* Withdraws an exposed tile, for one thread of a sender that gives up. A fence must follow. */
CHORALE_INLINE void queue_withdraw(const struct transfer_work *work, const struct transfer *first,
                                   const struct queue_state *state)
{
    if (state->is_exposed)
        chorale_recall_tile(
            transfer_lane(work, &work->links[first->peer], &work->layout->lanes, false, true));
}

#endif
