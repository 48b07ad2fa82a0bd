/* The stream executor's state. */
#ifndef COLLECTIVES_GPU_COPY_ENGINE_STATE_H
#define COLLECTIVES_GPU_COPY_ENGINE_STATE_H

#include "collectives/gpu/copy_engine/flags.h"
#include "collectives/gpu/executor.h"

enum chore { CHORE_STAMP, CHORE_CHECK, CHORE_REDUCE, CHORES };

struct engine {
    struct station station;
    CUfunction chores[CHORES];
    struct sight *sight;
    struct ledger *ledger;

    uint64_t waiting_since_ns; /* the watchdog's */
};

STATION_COMES_FIRST(struct engine);

static inline struct engine *engine_of(struct launcher *launcher)
{
    return (struct engine *)((char *)launcher - offsetof(struct engine, station.launcher));
}

/* For enqueue_ops. */
chorale_status engine_enqueue_call(struct launcher *launcher, const struct call *call);
chorale_status engine_enqueue_transfers(struct launcher *launcher, const struct batch *batch);

/* The host's part in the protocol. `context` is the engine, and the watchdog is its own. */
void engine_set_bells(const struct engine *engine);
void engine_tick(void *context);
void engine_open_bells(const struct watchdog *watchdog);

/* These two are as the GPU sees them. */
static inline struct porch *engine_porch(const struct engine *engine, uint32_t peer,
                                         uint32_t lane_class, bool is_the_peers)
{
    const struct chorale_link *link = &engine->station.ctx->links.flag_links->peers[peer].link;
    return (struct porch *)(is_the_peers ? link->outbox : link->inbox) + lane_class;
}

static inline struct health *engine_health(const struct engine *engine, uint32_t rank)
{
    const struct links *flag_links = engine->station.ctx->links.flag_links;
    return (struct health *)(rank == flag_links->job->rank ? flag_links->board
                                                           : flag_links->peers[rank].board.address);
}

#endif
