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
#define NO_TRAY 0
#define FIRST_TRAY 2

/* Those of one link that this rank holds. The last is the most likely to be in its cache. */
struct trays {
    uint8_t count;
    uint8_t held[2 * MOST_TRAYS];
};

static inline void trays_init(const struct layout *layout, struct trays *trays)
{
    for (trays->count = 0; trays->count < layout->trays; trays->count++)
        trays->held[trays->count] = (uint8_t)(FIRST_TRAY + 2 * trays->count + 1);
}

static inline uint8_t trays_peek(const struct trays *trays)
{
    return trays->count ? trays->held[trays->count - 1] : NO_TRAY;
}

/* T1. Returns what the header should say, which is the peer's number for the tray. */
static inline uint8_t trays_give(struct trays *trays)
{
    return trays->count ? trays->held[--trays->count] ^ 1 : NO_TRAY;
}

/* T2. */
static inline void trays_take(struct trays *trays, uint8_t tray)
{
    if (tray != NO_TRAY)
        trays->held[trays->count++] = tray;
}

static inline char *tray_address(const struct layout *layout, const struct chorale_link *link,
                                 uint8_t tray)
{
    return (tray % 2 ? link->outbox : link->inbox) + layout->trays_offset +
           (size_t)(tray - FIRST_TRAY) / 2 * layout->channels[CHANNEL_UP].slot_bytes;
}

#endif
