/* One plan in progress on a CPU rank, which is its only worker. */
#ifndef COLLECTIVES_CPU_RUN_H
#define COLLECTIVES_CPU_RUN_H

#include "collectives/cpu/courier.h"
#include "collectives/exec/executor.h"

struct run {
    struct workshop *shop;
    const chorale_outlet *outlet;
    const struct call *call;
    struct chorale_signature signature;
    struct plan plan;
    struct tiling tiling;
    struct cursor cursors[MAX_STEPS];
    uint32_t awaited_peer;
    struct courier courier;

    /* The move at hand. */
    uint32_t lane_count;
    uint32_t near_sinks; /* the first ones, which only this core will read soon */
    struct chorale_lane lanes[2 * MAX_NODE_RANKS];
    char *sources[MAX_NODE_RANKS], *sinks[MAX_NODE_RANKS];
};

chorale_status run_start(struct run *run, const struct call *call, uint64_t earlier_calls);

/* Gives each step a turn, and never waits. */
enum progress run_advance(struct run *run);

#endif
