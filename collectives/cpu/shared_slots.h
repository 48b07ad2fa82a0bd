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
#define FIRST_SPOT (FIRST_SPARE_SLOT + 2 * MAX_SPARE_SLOTS)

struct board {
    uint32_t uses[LANES_PAIR];
    struct store_policy store_policy;
};

static inline bool board_serves(const struct links *links, const struct side *to)
{
    return links->board && links->all_mapped && !to->routed && to->count == links->job->size;
}

static inline uint32_t board_next_spot(const struct board *board, const struct inbox_layout *layout,
                                       uint32_t lane_class)
{
    uint32_t depth = layout->lanes[lane_class].depth;
    return FIRST_SPOT + lane_class * depth + (board->uses[lane_class] & (depth - 1));
}

static inline size_t spot_offset(const struct inbox_layout *layout, uint32_t spot)
{
    return (size_t)(spot - FIRST_SPOT) * layout->lanes[LANES_UP].slot_bytes;
}

#endif
