#include "perf/simulation/traffic.h"

#include <stdlib.h>

#include "perf/simulation/joint_move.h"

struct counted_lane {
    struct open_piece open;
    uint32_t pieces, latest_bytes;
};

static void count_piece(uint32_t bytes, struct counted_lane *lane, struct traffic *traffic)
{
    if (lane->pieces++ && lane->latest_bytes < traffic->smallest_inner_piece_bytes)
        traffic->smallest_inner_piece_bytes = lane->latest_bytes;
    lane->latest_bytes = bytes;
    traffic->pieces++;
    traffic->bytes += bytes;
    traffic->largest_piece_bytes = (uint32_t)max_u64(traffic->largest_piece_bytes, bytes);
    traffic->most_lane_pieces = (uint32_t)max_u64(traffic->most_lane_pieces, lane->pieces);
}

static void count_step(const struct rank_call *call, const struct step *step,
                       struct counted_lane (*lanes)[LANES_PAIR], struct traffic *traffic)
{
    struct joint_move move;
    for (struct cursor cursor = {0}; !cursor_is_done(cursor, &call->tiling);
         cursor_advance(&cursor, step, &call->tiling, move.items)) {
        joint_move_at(call, step, cursor, &move);
        for (const struct lane_use *use = move.uses; use < move.uses + move.use_count; use++) {
            if (!use->sends || !link_is_network(call, use->link))
                continue;
            struct counted_lane *lane = &lanes[use->link][step->to.lane_class];
            uint32_t bytes;
            if (open_piece_add(call, step, use, &lane->open, &bytes))
                count_piece(bytes, lane, traffic);
        }
    }
}

struct traffic traffic_count(const struct rank_call *call)
{
    struct traffic traffic = {.smallest_inner_piece_bytes = UINT32_MAX};
    uint32_t ranks = call->cluster->job.size;
    struct counted_lane(*lanes)[LANES_PAIR] = allocate_or_exit(ranks, sizeof *lanes);
    for (uint32_t i = 0; i < call->plan.step_count; i++)
        count_step(call, &call->plan.steps[i], lanes, &traffic);
    for (uint32_t peer = 0; peer < ranks; peer++)
        traffic.peers += lanes[peer][LANES_UP].pieces || lanes[peer][LANES_DOWN].pieces;
    free(lanes);
    return traffic;
}
