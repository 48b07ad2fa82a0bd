/* A tray is a spare slot of a mapped link, which travels with the data in it. A lane's own slot is
 * always written by one core and read by the other, so the writer has to win each line back before
 * it can store. A tray is written by the core that has just read it, and has the lines in hand.
 *
 *   T1 Between S1 and S2, a sender that holds a tray may fill it in place of the slot. The header
 *      says which, or that it is the slot.
 *   T2 The receiver holds that tray once it has drained it.
 *
 * S2 -> R1 hands the tray over, so it has one holder at a time. Nobody waits for one: where data
 * flows one way they gather at the receiver, and the sender uses its slots. */
#ifndef COLLECTIVES_CPU_SPARE_SLOTS_H
#define COLLECTIVES_CPU_SPARE_SLOTS_H

#include "collectives/exec/inbox_layout.h"

/* Trays are numbered from 2. To the rank that holds it, an odd one lies in the outbox. */
#define NO_SPARE_SLOT 0
#define FIRST_SPARE_SLOT 2

/* Those of one link that this rank holds. The last is the most likely to be in its cache. */
struct spare_slots {
    uint8_t count;
    uint8_t held[2 * MAX_SPARE_SLOTS];
};

static inline void spare_slots_init(const struct inbox_layout *layout,
                                    struct spare_slots *spare_slots)
{
    for (spare_slots->count = 0; spare_slots->count < layout->spare_slots; spare_slots->count++)
        spare_slots->held[spare_slots->count] =
            (uint8_t)(FIRST_SPARE_SLOT + 2 * spare_slots->count + 1);
}

static inline uint8_t spare_slots_peek(const struct spare_slots *spare_slots)
{
    return spare_slots->count ? spare_slots->held[spare_slots->count - 1] : NO_SPARE_SLOT;
}

/* T1. Returns what the header should say, which is the peer's number for the tray. */
static inline uint8_t spare_slots_give(struct spare_slots *spare_slots)
{
    return spare_slots->count ? spare_slots->held[--spare_slots->count] ^ 1 : NO_SPARE_SLOT;
}

/* T2. */
static inline void spare_slots_take(struct spare_slots *spare_slots, uint8_t spare_slot)
{
    if (spare_slot != NO_SPARE_SLOT)
        spare_slots->held[spare_slots->count++] = spare_slot;
}

static inline char *spare_slot_address(const struct inbox_layout *layout,
                                       const struct chorale_link *link, uint8_t spare_slot)
{
    return (spare_slot % 2 ? link->outbox : link->inbox) + layout->spare_slots_offset +
           (size_t)(spare_slot - FIRST_SPARE_SLOT) / 2 * layout->lanes[LANES_UP].slot_bytes;
}

#endif
