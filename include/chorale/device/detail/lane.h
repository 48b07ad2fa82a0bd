/* Lane: one sender, one receiver, and `depth` slots in the receiver's inbox. Piece k uses slot
 * k % depth.
 *
 * Sender:    S1 acquire slot_free > k - depth; fill the slot; S2 release its data_ready = k + 1.
 * Receiver:  R1 acquire the slot's data_ready = k + 1; drain it; R2 release slot_free = k + 1.
 *
 * S2 -> R1 publishes the data. R2 -> S1 keeps a slot from being overwritten while it is read; on a
 * network link it also shows that the mirror of the slot has been sent. Each end polls only its own
 * inbox. An end that aborts skips S2 or R2, so no peer sees false success.
 *
 * A call's first piece carries its signature, which the receiver checks between R1 and draining.
 * The counters stay in memory between calls, because a graph freezes a kernel's arguments. They
 * count modulo 2^64, and may start anywhere if every slot is used before they wrap. */
#ifndef CHORALE_DEVICE_DETAIL_LANE_H
#define CHORALE_DEVICE_DETAIL_LANE_H

#include <stddef.h>

#include "link.h"

#define CHORALE_LINE_BYTES 128
#define CHORALE_MAX_DEPTH 64

struct chorale_signature {
    uint64_t count;
    uint64_t tag; /* everything else that the two ends must agree on */
};

/* A lane's counters. The lanes of both directions share an offset in the two inboxes. Each starts
 * with this head, followed by `depth` pairs of a header and its slot. */
struct chorale_lane_head {
    uint64_t slot_free; /* set by the peer */
    char peer_line[CHORALE_LINE_BYTES - 8];
    uint64_t sent, slot_free_seen, received;
    uint32_t packet_tiles[2][2]; /* by box, received and sent; see packet_tile.cuh */
    char own_line[CHORALE_LINE_BYTES - 40];
};

/* The semaphore comes right before the bytes that it covers, so one notice describes a piece. */
struct chorale_slot_header {
    char line[CHORALE_LINE_BYTES - 40];
    uint64_t place; /* where the data is, if a CPU rank has put it outside the slot */
    uint64_t data_ready;
    struct chorale_signature signature;
    uint64_t note; /* goes with the signature, but may differ between the ends */
};

/* A set of lanes with one purpose: one for each worker, in every inbox. */
struct chorale_lane_set {
    uint64_t offset;
    uint32_t slot_bytes; /* a multiple of CHORALE_LINE_BYTES */
    uint32_t depth;      /* a power of two */
};

/* One end of a lane. `near` is in this rank's inbox, and `far` in its outbox. */
struct chorale_lane {
    struct chorale_lane_head *near, *far;
    uint64_t piece;
    uint64_t slot_free_seen;
    uint32_t slot_bytes, depth;
    int32_t slots_offset; /* from the head */
    uint32_t posted_to;
    bool sends;
};

CHORALE_INLINE bool chorale_signature_equal(struct chorale_signature a, struct chorale_signature b)
{
    return a.count == b.count && a.tag == b.tag;
}

#define CHORALE_LANE_BYTES(slot_bytes, depth) \
    (sizeof(struct chorale_lane_head) + \
     (depth) * (sizeof(struct chorale_slot_header) + (slot_bytes)))

CHORALE_INLINE uint64_t chorale_lane_bytes(const struct chorale_lane_set *set)
{
    return CHORALE_LANE_BYTES(set->slot_bytes, set->depth);
}

/* A lane at piece 0. */
CHORALE_INLINE struct chorale_lane chorale_lane_locate(const struct chorale_link *link,
                                                       const struct chorale_lane_set *set,
                                                       uint32_t worker, bool sends)
{
    uint64_t offset = set->offset + worker * chorale_lane_bytes(set);
    struct chorale_lane lane;
    lane.near = (struct chorale_lane_head *)(link->inbox + offset);
    lane.far = (struct chorale_lane_head *)(link->outbox + offset);
    lane.piece = lane.slot_free_seen = 0;
    lane.slot_bytes = set->slot_bytes;
    lane.depth = set->depth;
    lane.slots_offset = sizeof(struct chorale_lane_head);
    lane.posted_to = link->posted_to;
    lane.sends = sends;
    return lane;
}

/* A lane at its next piece. */
CHORALE_INLINE struct chorale_lane chorale_lane_open(const struct chorale_link *link,
                                                     const struct chorale_lane_set *set,
                                                     uint32_t worker, bool sends)
{
    struct chorale_lane lane = chorale_lane_locate(link, set, worker, sends);
    lane.piece = sends ? lane.near->sent : lane.near->received;
    lane.slot_free_seen = sends ? lane.near->slot_free_seen : 0;
    return lane;
}

CHORALE_INLINE struct chorale_slot_header *chorale_lane_header(const struct chorale_lane *lane)
{
    size_t stride = sizeof(struct chorale_slot_header) + lane->slot_bytes;
    char *slots = (char *)(lane->sends ? lane->far : lane->near) + lane->slots_offset;
    return (struct chorale_slot_header *)(slots + (lane->piece & (lane->depth - 1)) * stride);
}

CHORALE_INLINE char *chorale_lane_slot(const struct chorale_lane *lane)
{
    return (char *)(chorale_lane_header(lane) + 1);
}

/* Writes the signature. For a sender, between S1 and S2 of a call's first piece. */
CHORALE_INLINE void chorale_lane_sign(const struct chorale_lane *lane,
                                      struct chorale_signature signature, uint64_t note)
{
    chorale_lane_header(lane)->signature = signature;
    chorale_lane_header(lane)->note = note;
}

/* S1 or R1, without waiting: whether the slot of the next piece may be used. */
CHORALE_INLINE bool chorale_lane_ready(struct chorale_lane *lane)
{
    if (!lane->sends)
        return chorale_semaphore_read(&chorale_lane_header(lane)->data_ready) == lane->piece + 1;
    if (lane->piece - lane->slot_free_seen < lane->depth)
        return true;
    lane->slot_free_seen = chorale_semaphore_read(&lane->near->slot_free);
    if (lane->piece - lane->slot_free_seen >= lane->depth)
        return false;
    lane->near->slot_free_seen = lane->slot_free_seen;
    return true;
}

/* For a sender: whether all that it has sent has been drained. */
CHORALE_INLINE bool chorale_lane_is_drained(const struct chorale_lane *lane)
{
    return chorale_semaphore_read(&lane->near->slot_free) == lane->piece;
}

/* Sending the result, once the slot is filled with `bytes` or drained, is S2 or R2. */
CHORALE_INLINE struct chorale_notice chorale_lane_notice(const struct chorale_lane *lane,
                                                         uint32_t bytes)
{
    struct chorale_notice notice;
    notice.semaphore = lane->sends ? &chorale_lane_header(lane)->data_ready : &lane->far->slot_free;
    notice.value = lane->piece + 1;
    notice.bytes = lane->sends ? (uint32_t)(sizeof(struct chorale_signature) + 8) + bytes : 0;
    notice.posted_to = lane->posted_to;
    return notice;
}

/* Goes on to the next piece, and returns the notice for this one. */
CHORALE_INLINE struct chorale_notice chorale_lane_advance(struct chorale_lane *lane, uint32_t bytes)
{
    struct chorale_notice notice = chorale_lane_notice(lane, bytes);
    *(lane->sends ? &lane->near->sent : &lane->near->received) = ++lane->piece;
    return notice;
}

#endif
