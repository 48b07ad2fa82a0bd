/* The state of a simulation.
 *
 * Only the first `rank_count` ranks are simulated: one, a node, or all. The job is then taken to
 * consist of blocks of that many ranks which all act alike. So what simulated rank r sends to rank
 * i of block b is delivered to simulated rank i, as coming from rank r of block b, or in an
 * exchange from the block that is as many nodes away in the other direction. */
#ifndef PERF_SIMULATION_MODEL_H
#define PERF_SIMULATION_MODEL_H

#include "perf/simulation/engine.h"
#include "perf/simulation/joint_move.h"
#include "perf/simulation/machine.h"
#include "transports/core/net_conn.h"

struct lane_end {
    uint32_t depth;
    uint64_t pieces;
    uint64_t semaphore; /* the other end's `pieces`, as far as this end has heard */
    struct open_piece open;
};

enum medium { OWN_MEMORY, NVLINK, NETWORK };

struct model_link {
    struct model_rank *owner;
    struct model_link *far;
    enum medium medium;
    struct lane_end ends[LANES_PAIR][2]; /* by lane class, and then whether it sends */

    /* For the network. */
    struct net_conn *conn;
    struct server queue_pair;
    uint32_t from_port, to_port;
    bool takes_turns; /* its pieces do, on the owner's NIC, in place of the ports */
};

/* S2 or R2 of lane.h. */
struct model_notice {
    struct model_link *link;
    uint32_t lane_class, bytes;
    uint64_t value;
    bool sends;
};

struct model_rank {
    struct model *model;
    struct rank_call call;
    struct model_link **links; /* by link_number() */
    uint32_t nvlink_port, nic_port;
    struct net_context net;
    struct server proxy;
    double nic_free_us;

    struct server kernel;
    struct cursor cursors[MAX_STEPS];
    struct joint_move next_moves[MAX_STEPS];
    uint32_t moves_queued, calls_done;
};

struct model {
    struct machine machine;
    struct cluster cluster;
    uint32_t rank_count, calls;
    struct model_rank *ranks;
    struct server nvlink_hop, network_hop;
    void (*on_notice)(struct model_rank *receiver);
    double end_us;
};

#endif
