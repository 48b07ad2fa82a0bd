/* A spare slot belongs to a mapped link, and changes owner with the data in it. A lane's own slot
 * is always written by one core and read by the other, so the writer has to regain each cache line
 * before it can store. A spare slot is written by the core that has just read it, and still has the
 * lines. S1, S2 and R1 are the steps of lane.h.
 *
 *   T1 Between S1 and S2, a sender that holds a spare slot may fill it in place of the lane's slot.
 *      The slot header says where the data is.
 *   T2 The receiver holds that spare slot once it has drained it.
 *
 * S2 -> R1 hands the spare slot over, so it has one holder at a time. Nobody waits for a spare
 * slot: where data flows one way they collect at the receiver, and the sender uses the lane's
 * slots. */
#ifndef COLLECTIVES_CPU_SPARE_SLOTS_H
#define COLLECTIVES_CPU_SPARE_SLOTS_H

#include "collectives/exec/inbox_layout.h"

/* Spare slots are numbered from 2. For the rank that holds it, an odd-numbered one lies in the
 * outbox. */
#define NO_SPARE_SLOT 0
#define FIRST_SPARE_SLOT 2

/* The spare slots of one link that this rank holds, as a stack: the top is the most likely to be in
 * cache. */
struct spare_slots {
    uint8_t count;
    uint8_t held[2 * MAX_SPARE_SLOTS];
};

static inline void spare_slots_init(const struct inbox_layout *layout, struct spare_slots *spares)
{
    for (spares->count = 0; spares->count < layout->spare_slots; spares->count++)
        spares->held[spares->count] = (uint8_t)(FIRST_SPARE_SLOT + 2 * spares->count + 1);
}

static inline uint8_t spare_slots_peek(const struct spare_slots *spares)
{
    return spares->count ? spares->held[spares->count - 1] : NO_SPARE_SLOT;
}

/* T1. Returns what the header should say, which is the peer's number for the slot. */
static inline uint8_t spare_slots_pop(struct spare_slots *spares)
{
    return spares->count ? spares->held[--spares->count] ^ 1 : NO_SPARE_SLOT;
}

/* T2. */
static inline void spare_slots_push(struct spare_slots *spares, uint8_t slot)
{
    if (slot != NO_SPARE_SLOT)
        spares->held[spares->count++] = slot;
}

static inline char *spare_slot_address(const struct inbox_layout *layout,
                                       const struct chorale_link *link, uint8_t slot)
{
    return (slot % 2 ? link->outbox : link->inbox) + layout->spare_slots_offset +
           (size_t)(slot - FIRST_SPARE_SLOT) / 2 * layout->lanes[LANES_UP].slot_bytes;
}

#endif
