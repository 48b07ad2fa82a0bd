/* The host's side of bells.h. A stream that waits cannot speak for itself, so the control thread
 * tells the watchdog what a waiting kernel would. Nothing here calls the driver. */
#include "collectives/gpu/copy_engine/state.h"

/* From the GPU's address of something in this rank's bells to the host's. */
static void *on_host(const struct engine *engine, const void *address)
{
    const struct region *arena = &engine->station.ctx->links.flag_links->arenas[0].region;
    return (char *)arena->base + ((const char *)address - arena->address);
}

static struct health *health_on_host(const struct engine *engine, uint32_t rank)
{
    const struct links *flag_links = engine->station.ctx->links.flag_links;
    return rank == flag_links->job->rank ? on_host(engine, flag_links->board)
                                         : flag_links->peers[rank].board.base;
}

static void visit_slots(const struct engine *engine, void (*visit)(struct porch *, uint32_t slot))
{
    const struct job *job = &engine->station.ctx->job;
    for (uint32_t peer = 0; peer < job->size; peer++)
        for (uint32_t i = 0; peer != job->rank && i < LANES_PAIR * CE_DEPTH; i++)
            visit(on_host(engine, engine_porch(engine, peer, i / CE_DEPTH, false)), i % CE_DEPTH);
}

static void give_room(struct porch *porch, uint32_t slot)
{
    porch->room[slot].is_rung = 1;
}

void engine_set_bells(const struct engine *engine)
{
    visit_slots(engine, give_room);
    health_on_host(engine, engine->station.ctx->job.rank)->is_sound.is_rung = 1;
}

static void open_bell(struct bell *bell)
{
    __atomic_store_n(&bell->is_open, 1, __ATOMIC_SEQ_CST);
}

static void open_slot(struct porch *porch, uint32_t slot)
{
    open_bell(&porch->data[slot]);
    open_bell(&porch->room[slot]);
}

void engine_open_bells(const struct watchdog *watchdog)
{
    const struct engine *engine =
        (const struct engine *)((const char *)watchdog - offsetof(struct engine, station.watchdog));
    const struct job *job = watchdog->job;
    atomic_thread_fence(memory_order_seq_cst); /* A2 */
    if (chorale_semaphore_read(&engine->sight->is_sending))
        for (uint32_t rank = 0; rank < job->size; rank++)
            health_spoil(health_on_host(engine, rank), job->rank);
    visit_slots(engine, open_slot); /* A3 */
    open_bell(&health_on_host(engine, job->rank)->is_sound);
    open_bell(&health_on_host(engine, job->rank)->doorbell);
}

/* A bit for each rank that keeps the wait from ending. */
static uint32_t find_silent(const struct engine *engine, union wait_note note)
{
    const struct job *job = &engine->station.ctx->job;
    const struct health *health = health_on_host(engine, job->rank);
    if (note.is.kind == WAITS_FOR_HEALTH)
        return bell_is_rung(&health->is_sound) ? 0 : 1u << health->spoiler % job->size;
    if (note.is.kind == WAITS_FOR_DOORBELL)
        return bell_is_rung(&health->doorbell)
                   ? 0
                   : 1u << (uint32_t)chorale_semaphore_read(&engine->sight->transfers.stall) %
                               job->size;

    uint32_t silent = 0;
    for (uint32_t peers = note.is.peers; peers; peers &= peers - 1) {
        uint32_t peer = (uint32_t)__builtin_ctz(peers);
        const struct porch *porch =
            on_host(engine, engine_porch(engine, peer, note.is.lane_class, false));
        const struct bell *bells = note.is.kind == WAITS_FOR_DATA ? porch->data : porch->room;
        silent |= (uint32_t)!bell_is_rung(&bells[note.is.slot]) << peer;
    }
    return silent;
}

static void report_wait(const struct engine *engine, union wait_note note, uint32_t silent)
{
    struct watch *watch = engine->station.watchdog.watch;
    const struct sight *sight = engine->sight;
    bool is_transfer = note.is.kind == WAITS_FOR_DOORBELL;
    const struct chorale_signature *named = is_transfer ? &sight->transfers.call : &sight->call;
    struct chorale_signature call = {chorale_semaphore_read(&named->count),
                                     chorale_semaphore_read(&named->tag)};
    watch->stalled_call = signature_unnumbered(call);
    watch->first_block_tag = call.tag;

    /* A transfer may have been blocked through earlier rounds, which other peers have ended. */
    uint64_t waited_ms = 1 + (clock_ns() - engine->waiting_since_ns) / MILLISECOND +
                         (is_transfer ? chorale_semaphore_read(&sight->transfers.stall) >> 32 : 0);
    for (size_t place = note.is.kind == WAITS_FOR_ROOM; silent && place < LENGTH(watch->stalls);
         silent &= silent - 1, place += 2)
        chorale_semaphore_set(&watch->stalls[place], waited_ms << 32 | __builtin_ctz(silent));
}

void engine_tick(void *context)
{
    struct engine *engine = context;
    union wait_note *shared = &engine->sight->note;
    union wait_note note = {chorale_semaphore_read(&shared->word)};
    if (note.is.kind && !note.is.is_seen) {
        __atomic_store_n(&shared->is.is_seen, 1, __ATOMIC_RELAXED);
        engine->waiting_since_ns = clock_ns();
    }
    uint32_t silent = note.is.kind ? find_silent(engine, note) : 0;
    if (silent)
        report_wait(engine, note, silent);
    watchdog_tick(&engine->station.watchdog);
}
