/* Counts what one rank puts on the network in one call. */
#ifndef PERF_SIMULATION_TRAFFIC_H
#define PERF_SIMULATION_TRAFFIC_H

#include "perf/simulation/cluster.h"

struct traffic {
    uint64_t pieces, bytes;
    uint32_t largest_piece_bytes;
    uint32_t smallest_inner_piece_bytes; /* of all but each lane's last; UINT32_MAX if none */
    uint32_t most_lane_pieces;           /* a lane serves one peer, level and direction */
    uint32_t peers;
};

struct traffic traffic_count(const struct rank_call *call);

#endif
