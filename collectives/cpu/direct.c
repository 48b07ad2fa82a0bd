#include "collectives/cpu/readers.h"
#include "collectives/cpu/run.h"
#include "collectives/exec/diagnose.h"

/* The loop's variable is `peer`. */
#define EACH_PEER(run) \
    for (uint32_t peer = 0; peer < (run)->ctx->job.size; peer++) \
        if (peer != (run)->ctx->job.rank)

static const struct chorale_link *link_to(const struct run *run, uint32_t peer)
{
    return &run->ctx->link_table.table[peer];
}

void run_offer(struct run *run)
{
    uint64_t part_bytes = run->self.part_bytes = run->plan.part_bytes;
    EACH_PEER (run)
        if (!direct_draft(&run->self, link_to(run, peer), &run->offers[peer]))
            return;
    EACH_PEER (run) {
        /* The sink is where this rank produces its own part, not where the peer's would go. */
        run->offers[peer].sink += run->ctx->job.rank * part_bytes - peer * part_bytes;
        chorale_semaphore_set(&direct_mailbox(&run->self, link_to(run, peer)->outbox)->produced, 0);
        direct_send_addresses(&run->self, link_to(run, peer), &run->offers[peer]);
    }
    run->way = WAY_OFFERED;
}

void run_withdraw(struct run *run)
{
    if (run->way == WAY_LANES)
        return;
    EACH_PEER (run)
        direct_withdraw(&run->self, link_to(run, peer));
    EACH_PEER (run)
        reader_await_leaving(run, link_to(run, peer));
    run->way = WAY_LANES;
}

void run_hear_answers(struct run *run)
{
    struct job *job = &run->ctx->job;
    const struct chorale_lane_set *lanes =
        &run->ctx->layout.lanes[direct_opening_lane_class(&run->plan)];
    EACH_PEER (run) {
        struct offer *offer = &run->offers[peer];
        struct chorale_lane opening = chorale_lane_open(link_to(run, peer), lanes, 0, false);
        enum answer answer = direct_poll_answer(&run->self, link_to(run, peer), &opening);
        if (answer == ANSWER_NONE)
            run_note_wait(run, peer, false);
        if (answer == ANSWER_LANES)
            run_withdraw(run);
        if (answer != ANSWER_ADDRESSES)
            return;
        *offer = direct_addresses_of(&run->self, link_to(run, peer));
        if (!chorale_signature_equal(offer->signature, run->self.signature)) {
            diagnose_mismatch(job, peer, run->self.signature, offer->signature);
            return;
        }
    }
    run->way = WAY_DIRECT;
    run->tiling.slice_bytes = DIRECT_SLICE_BYTES;
}

/* O3 again. */
static bool offers_stand(const struct run *run)
{
    chorale_semaphore_fence_in_full();
    EACH_PEER (run) {
        if (!direct_has_addresses(&run->self, link_to(run, peer))) {
            run_note_wait(run, peer, false);
            return false;
        }
    }
    return true;
}

static bool produce_slice(struct run *run, struct cursor *cursor)
{
    if (cursor_is_done(*cursor, &run->tiling))
        return false;
    run_advance_step(run, direct_step(&run->plan), cursor);
    chorale_semaphore_fence();
    EACH_PEER (run)
        chorale_semaphore_set(&direct_mailbox(&run->self, link_to(run, peer)->outbox)->produced,
                              cursor->offset);
    return true;
}

/* The first cursor is the direct step's. The second is that of the step after it, which fetches. */
bool run_move_direct(struct run *run)
{
    const struct step *fetching = direct_step(&run->plan) + 1;
    struct cursor *cursors = run->cursors;
    bool fetches = fetching < run->plan.steps + run->plan.step_count;
    EACH_PEER (run)
        reader_enter(run, link_to(run, peer));
    bool moved = false;
    if (offers_stand(run)) {
        moved = produce_slice(run, &cursors[0]);
        if (fetches && !cursor_is_done(cursors[1], &run->tiling))
            moved |= run_advance_step(run, fetching, &cursors[1]);
    }
    EACH_PEER (run)
        reader_leave(run, link_to(run, peer));
    if (!cursor_is_done(cursors[0], &run->tiling) ||
        !cursor_is_done(cursors[fetches], &run->tiling) || !offers_stand(run))
        return moved;
    EACH_PEER (run)
        direct_send_finish(&run->self, link_to(run, peer));
    run->way = WAY_FINISHING;
    return true;
}

uint64_t run_locate_direct(const struct run *run, const struct step *step,
                           const struct chorale_link *link, uint64_t offset)
{
    const struct offer *offer = &run->offers[link->peer];
    if (step == direct_step(&run->plan) || direct_only_routes(&run->plan))
        return offer->source;
    if (chorale_semaphore_read(&direct_mailbox(&run->self, link->inbox)->produced) > offset)
        return offer->sink;
    run_note_wait(run, link->peer, false);
    return 0;
}

bool run_peers_have_finished(struct run *run)
{
    EACH_PEER (run) {
        if (!direct_has_finished(&run->self, link_to(run, peer))) {
            run_note_wait(run, peer, false);
            return false;
        }
    }
    chorale_semaphore_set(&run->zero_copy_count, run->zero_copy_count + 1);
    run->way = WAY_LANES;
    return true;
}
