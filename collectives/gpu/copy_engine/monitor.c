/* The host's side of flags.h. A stream blocked on a flag runs no code, so the control thread reads
 * what it waits for, and reports the stall to the watchdog. Nothing here calls the driver. */
#include "collectives/gpu/copy_engine/state.h"

/* Translates the GPU's address of one of this rank's flags to the host's. */
static void *on_host(const struct ce_executor *ce, const void *address)
{
    const struct region *arena = &ce->base.ctx->links.flag_links->arenas[0].region;
    return (char *)arena->base + ((const char *)address - arena->address);
}

static struct rank_flags *rank_flags_on_host(const struct ce_executor *ce, uint32_t rank)
{
    const struct links *flag_links = ce->base.ctx->links.flag_links;
    return rank == flag_links->job->rank ? on_host(ce, flag_links->shared_slots)
                                         : flag_links->peers[rank].shared_slots.base;
}

static void visit_slots(const struct ce_executor *ce,
                        void (*visit)(struct peer_flags *, uint32_t slot))
{
    const struct job *job = &ce->base.ctx->job;
    for (uint32_t peer = 0; peer < job->size; peer++)
        for (uint32_t i = 0; peer != job->rank && i < LANES_PAIR * CE_DEPTH; i++)
            visit(on_host(ce, ce_peer_flags(ce, peer, i / CE_DEPTH, false)), i % CE_DEPTH);
}

static void free_slot(struct peer_flags *peer_flags, uint32_t slot)
{
    peer_flags->slot_free[slot].is_set = 1;
}

void ce_init_flags(const struct ce_executor *ce)
{
    visit_slots(ce, free_slot);
    rank_flags_on_host(ce, ce->base.ctx->job.rank)->valid.is_set = 1;
}

static void force_flag(struct flag *flag)
{
    __atomic_store_n(&flag->is_forced, 1, __ATOMIC_SEQ_CST);
}

static void force_slot(struct peer_flags *peer_flags, uint32_t slot)
{
    force_flag(&peer_flags->data_ready[slot]);
    force_flag(&peer_flags->slot_free[slot]);
}

void ce_force_flags(const struct watchdog *watchdog)
{
    const struct ce_executor *ce =
        (const struct ce_executor *)((const char *)watchdog -
                                     offsetof(struct ce_executor, base.watchdog));
    const struct job *job = watchdog->job;
    atomic_thread_fence(memory_order_seq_cst); /* A2 */
    if (chorale_semaphore_read(&ce->status->is_sending))
        for (uint32_t rank = 0; rank < job->size; rank++)
            invalidate_rank(rank_flags_on_host(ce, rank), job->rank);
    visit_slots(ce, force_slot); /* A3 */
    force_flag(&rank_flags_on_host(ce, job->rank)->valid);
    force_flag(&rank_flags_on_host(ce, job->rank)->doorbell);
}

/* Returns a bit for each rank that the stream is still waiting for. */
static uint32_t find_awaited(const struct ce_executor *ce, union stream_wait wait)
{
    const struct job *job = &ce->base.ctx->job;
    const struct rank_flags *rank_flags = rank_flags_on_host(ce, job->rank);
    if (wait.is.kind == WAITS_FOR_VALID)
        return flag_is_set(&rank_flags->valid) ? 0 : 1u << rank_flags->invalidated_by % job->size;
    if (wait.is.kind == WAITS_FOR_DOORBELL)
        return flag_is_set(&rank_flags->doorbell)
                   ? 0
                   : 1u << (uint32_t)chorale_semaphore_read(&ce->status->transfers.stall) %
                               job->size;

    uint32_t awaited = 0;
    for (uint32_t peers = wait.is.peers; peers; peers &= peers - 1) {
        uint32_t peer = (uint32_t)__builtin_ctz(peers);
        const struct peer_flags *peer_flags =
            on_host(ce, ce_peer_flags(ce, peer, wait.is.lane_class, false));
        const struct flag *flags =
            wait.is.kind == WAITS_FOR_DATA ? peer_flags->data_ready : peer_flags->slot_free;
        awaited |= (uint32_t)!flag_is_set(&flags[wait.is.slot]) << peer;
    }
    return awaited;
}

static void report_wait(const struct ce_executor *ce, union stream_wait wait, uint32_t awaited)
{
    struct kernel_status *kernel = ce->base.watchdog.status;
    const struct ce_status *status = ce->status;
    bool is_transfer = wait.is.kind == WAITS_FOR_DOORBELL;
    const struct chorale_signature *named = is_transfer ? &status->transfers.call : &status->call;
    struct chorale_signature call = {chorale_semaphore_read(&named->count),
                                     chorale_semaphore_read(&named->tag)};
    kernel->stalled_call = signature_unnumbered(call);
    kernel->first_block_tag = call.tag;

    /* A transfer may have been blocked through earlier rounds, which other peers have ended. */
    uint64_t waited_ms = 1 + (clock_ns() - ce->waiting_since_ns) / MILLISECOND +
                         (is_transfer ? chorale_semaphore_read(&status->transfers.stall) >> 32 : 0);
    for (size_t index = wait.is.kind == WAITS_FOR_SLOT; awaited && index < LENGTH(kernel->stalls);
         awaited &= awaited - 1, index += 2)
        chorale_semaphore_set(&kernel->stalls[index], waited_ms << 32 | __builtin_ctz(awaited));
}

void ce_tick(void *context)
{
    struct ce_executor *ce = context;
    union stream_wait *shared = &ce->status->wait;
    union stream_wait wait = {chorale_semaphore_read(&shared->word)};
    if (wait.is.kind && !wait.is.is_seen) {
        __atomic_store_n(&shared->is.is_seen, 1, __ATOMIC_RELAXED);
        ce->waiting_since_ns = clock_ns();
    }
    uint32_t awaited = wait.is.kind ? find_awaited(ce, wait) : 0;
    if (awaited)
        report_wait(ce, wait, awaited);
    watchdog_tick(&ce->base.watchdog);
}
