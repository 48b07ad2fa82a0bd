/* How an inbox is laid out, and where calls change algorithm. Every rank works out the same. */
#ifndef COLLECTIVES_EXEC_LAYOUT_H
#define COLLECTIVES_EXEC_LAYOUT_H

#include "bootstrap/job.h"
#include "collectives/plan/moves.h"
#include "lib/device.h"

struct layout {
    bool on_gpu;
    uint32_t workers;
    struct chorale_lane_set channels[CHANNEL_COUNT];
    size_t lanes_bytes;
    size_t slots;

    /* Packets come after the lanes, if at all. */
    uint32_t packet_payload_bytes; /* that one worker may send to one peer in one call */
    uint64_t largest_packet_call_bytes;
    size_t inbox_bytes;

    uint64_t one_shot_bytes;
};

/* Takes part in the job's meeting, to learn the other ranks' devices. */
chorale_status layout_agree(struct job *job, const struct device *device, struct layout *layout);

struct tiling layout_tiling(const struct layout *layout, const struct plan *plan);

#endif
