#include "collectives/gpu/stored.h"

#include <string.h>

/* These kernels do not start early, because each reads what its predecessor has written. */
static chorale_status launch(const struct launcher *launcher, enum stored_kernel kernel,
                             uint32_t blocks, uint32_t threads, void *args)
{
    return launcher_launch(launcher, launcher->stored[kernel], false, blocks, threads, &args);
}

chorale_status stored_begin(struct launcher *launcher, const struct batch *batch,
                            struct stored_transfers *stored)
{
    struct stored_args *args = &stored->args;
    *args =
        (struct stored_args){.queue_count = batch->queue_count, .rank = launcher->ctx->job.rank};
    chorale_status status =
        launcher_prepare_transfers(launcher, batch, &args->group, &stored->blocks);
    size_t list_bytes = batch->transfer_count * sizeof *args->list;
    size_t state_bytes =
        sizeof *args->finished_workers +
        stored->blocks * (sizeof *args->workers + batch->queue_count * sizeof *args->states);
    void *memory = NULL;
    if (status == CHORALE_OK)
        status = launcher_reserve_scratch(launcher, list_bytes + state_bytes, &memory);
    if (status != CHORALE_OK)
        return status;

    args->list = memory;
    args->finished_workers = (unsigned long long *)(args->list + batch->transfer_count);
    args->workers = (struct stored_worker *)(args->finished_workers + 1);
    args->states = (struct queue_state *)(args->workers + stored->blocks);
    struct store_args store = {.zeroed = (uint64_t *)args->finished_workers,
                               .zeroed_count = state_bytes / sizeof(uint64_t)};
    for (uint32_t done = 0; done < batch->transfer_count && status == CHORALE_OK;
         done += store.count) {
        store.to = (struct transfer *)memory + done;
        store.count = (uint32_t)min_u64(batch->transfer_count - done, STORE_CAPACITY);
        memcpy(store.items, batch->transfers + done, store.count * sizeof *store.items);
        status = launch(launcher, STORE_TRANSFERS, 1, STORE_THREADS, &store);
        store.zeroed_count = 0;
    }
    return status;
}

chorale_status stored_launch(const struct launcher *launcher, struct stored_transfers *stored)
{
    return launch(launcher, RUN_TRANSFERS, stored->blocks, TRANSFER_THREADS, &stored->args);
}

chorale_status stored_add_refusals(const struct launcher *launcher, const uint16_t *refusals)
{
    chorale_status status = CHORALE_OK;
    for (uint32_t i = 0; i < 2 * launcher->ctx->job.size && status == CHORALE_OK; i++)
        if (refusals[i])
            status = launch(launcher, ADD_REFUSALS, 1, 1,
                            &(struct refusal_args){&launcher->refusals[i], refusals[i]});
    return status;
}
