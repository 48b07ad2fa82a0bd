/* A board is a rank's memory that all the others can read. A piece that goes to all of them is
 * written there once, and each lane's header points to it.
 *
 * A board has `depth` spots for each channel, used in turn. Every use takes a piece in every lane
 * of the channel. So S1 of those lanes shows that the use `depth` before has been drained by all,
 * and a spot needs no semaphore of its own. */
#ifndef COLLECTIVES_CPU_SHARED_SLOTS_H
#define COLLECTIVES_CPU_SHARED_SLOTS_H

#include "collectives/cpu/spare_slots.h"
#include "collectives/cpu/store_policy.h"

/* In a header, spots are numbered after the trays. */
#define FIRST_SPOT (FIRST_TRAY + 2 * MOST_TRAYS)

struct board {
    uint32_t uses[CHANNEL_PAIR];
    struct courier courier;
};

static inline bool board_serves(const struct links *links, const struct side *to)
{
    return links->board && links->all_mapped && !to->routed && to->count == links->job->size;
}

static inline uint32_t board_next_spot(const struct board *board, const struct layout *layout,
                                       uint32_t channel)
{
    uint32_t depth = layout->channels[channel].depth;
    return FIRST_SPOT + channel * depth + (board->uses[channel] & (depth - 1));
}

static inline size_t spot_offset(const struct layout *layout, uint32_t spot)
{
    return (size_t)(spot - FIRST_SPOT) * layout->channels[CHANNEL_UP].slot_bytes;
}

#endif
