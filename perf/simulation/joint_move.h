/* A joint move is the same move of all of a plan's workers, taken as one. They share their network
 * lanes, and so keep pace with each other. */
#ifndef PERF_SIMULATION_JOINT_MOVE_H
#define PERF_SIMULATION_JOINT_MOVE_H

#include "perf/simulation/cluster.h"

/* An end of a move that is a lane. */
struct lane_use {
    uint32_t link; /* see link_number() */
    uint32_t bytes;
    struct cursor at;
    bool sends;
};

struct joint_move {
    uint32_t items, use_count;
    struct lane_use uses[2 * MAX_FAN];
};

/* What one end of a lane has put into its current piece, or taken from it. Starts zeroed. */
struct open_piece {
    uint32_t moves, bytes;
};

/* The link of an entry of the rank table: its rank, except that each entry that names this rank has
 * a link of its own. */
uint32_t link_number(const struct rank_call *call, uint32_t entry);

bool link_is_network(const struct rank_call *call, uint32_t link);

static inline const struct side *step_side(const struct step *step, bool sends)
{
    return sends ? &step->to : &step->from;
}

const struct chorale_lane_set *side_lanes(const struct rank_call *call, const struct side *side,
                                          uint32_t link);

void joint_move_at(const struct rank_call *call, const struct step *step, struct cursor cursor,
                   struct joint_move *move);

/* If the use ends the piece, returns true, gives the piece's bytes and starts another. */
bool open_piece_add(const struct rank_call *call, const struct step *step,
                    const struct lane_use *use, struct open_piece *piece, uint32_t *bytes);

#endif
