/* Puts a group's sends and receives on a stream. Any queue may be the one that the peers need
 * first, so no fixed order of waits is safe. Nor is a stream for each queue: CUDA runs many streams
 * through a few hardware queues, in which one wait holds up all. So the group runs in rounds, on
 * one stream:
 *
 * D1 Clear this rank's doorbell flag, and launch the kernel of collectives/gpu/stored.cu.
 * D2 The kernel moves what it can, rings the doorbell of each peer that it has served, and returns.
 * D3 The stream waits for the doorbell.
 *
 * D1 comes before the kernel's polls, so no ring is lost. The rounds are counted in advance, and
 * the last round's kernel runs until it is done. So a wrong count costs only time. */
#include "collectives/gpu/copy_engine/stream_ops.h"
#include "collectives/gpu/stored.h"

#define MAX_ROUNDS 256

/* One round for each time that a queue fills its lane, and one for a ring left by an earlier
 * group. */
static uint32_t count_rounds(const struct transfer_layout *layout, const struct batch *batch)
{
    uint64_t pieces = 0, eager_pieces = 0;
    for (uint32_t i = 0; i < batch->transfer_count; i++) {
        uint64_t bytes = batch->transfers[i].bytes;
        if (bytes <= EAGER_BYTES)
            eager_pieces++;
        else
            pieces += divide_up(bytes, (uint64_t)transfer_workers(layout, bytes) *
                                           layout->lanes.slot_bytes);
    }
    uint64_t laps = pieces / layout->lanes.depth + eager_pieces / EAGER_SENDS;
    return (uint32_t)min_u64(laps + batch->queue_count + 2, MAX_ROUNDS);
}

chorale_status ce_enqueue_transfers(struct gpu_executor *base, const struct batch *batch)
{
    struct ce_executor *ce = (struct ce_executor *)base;
    struct launcher *launcher = &base->launcher;
    struct stored_transfers stored;
    chorale_status status = stored_begin(launcher, batch, &stored);
    stored.args.doorbells = ce->state->doorbells;
    uint32_t rounds = count_rounds(&launcher->ctx->layout.transfers, batch);
    for (uint32_t round = 0; round < rounds && status == CHORALE_OK; round++) {
        struct stream_ops ops;
        stream_ops_begin(ce, &ops);
        stream_ops_clear_doorbell(&ops, round > 0); /* D3 and D1 */
        status = stream_ops_end(&ops);
        stored.args.yield = round + 1 < rounds ? &ce->status->transfers : NULL;
        if (status == CHORALE_OK)
            status = stored_launch(launcher, &stored);
    }
    return status;
}
