/* The copy-engine executor's state, and the functions that its files share. */
#ifndef COLLECTIVES_GPU_COPY_ENGINE_STATE_H
#define COLLECTIVES_GPU_COPY_ENGINE_STATE_H

#include "collectives/gpu/copy_engine/flags.h"
#include "collectives/gpu/executor.h"

enum helper_kernel { HELPER_SIGN, HELPER_CHECK, HELPER_REDUCE, HELPER_KERNELS };

struct ce_executor {
    struct gpu_executor base; /* first, so that the two convert by a cast */
    CUfunction kernels[HELPER_KERNELS];
    struct ce_status *status;
    struct ce_state *state;

    uint64_t waiting_since_ns; /* used by the control thread only */
};

/* For enqueue_ops. */
chorale_status ce_enqueue_call(struct gpu_executor *base, const struct call *call);
chorale_status ce_enqueue_transfers(struct gpu_executor *base, const struct batch *batch);

/* The host's part in the protocol; see monitor.c. `context` is the executor, and `watchdog` is the
 * executor's own. */
void ce_init_flags(const struct ce_executor *ce);
void ce_tick(void *context);
void ce_force_flags(const struct watchdog *watchdog);

/* These two give the GPU's addresses. `is_remote` picks the flags in the peer's memory, which this
 * rank writes. */
static inline struct peer_flags *ce_peer_flags(const struct ce_executor *ce, uint32_t peer,
                                               uint32_t lane_class, bool is_remote)
{
    const struct chorale_link *link = &ce->base.ctx->links.flag_links->peers[peer].link;
    return (struct peer_flags *)(is_remote ? link->outbox : link->inbox) + lane_class;
}

static inline struct rank_flags *ce_rank_flags(const struct ce_executor *ce, uint32_t rank)
{
    const struct links *flag_links = ce->base.ctx->links.flag_links;
    return (struct rank_flags *)(rank == flag_links->job->rank
                                     ? flag_links->shared_slots
                                     : flag_links->peers[rank].shared_slots.address);
}

#endif
