#include "collectives/gpu/kernel/launcher.h"

#include <stdlib.h>

#include "lib/device/gpu.h"

#define LEAST_SCRATCH_BYTES (64 * KIB)

struct scratch {
    void *memory;
    size_t bytes;
    struct scratch *smaller;
};

static chorale_status start_workers(const struct launcher *launcher)
{
    const struct workshop *shop = launcher->shop;
    struct worker_state *states = calloc(shop->layout.workers, sizeof *states);
    if (!states)
        return fail_memory("the workers' states");
    for (uint32_t i = 0; i < shop->layout.workers; i++)
        states[i] =
            (struct worker_state){shop->layout.first_count, CHORALE_PACKET_FIRST_CALL, false};
    chorale_status status = gpu_copy(&shop->device, states, shop->layout.workers * sizeof *states,
                                     launcher->home.workers);
    free(states);
    return status;
}

static chorale_status allocate_state(struct launcher *launcher)
{
    const struct device *device = &launcher->shop->device;
    const struct roster *roster = &launcher->shop->planner.roster;
    uint32_t workers = launcher->shop->layout.workers;
    size_t seats_bytes =
        roster->seats ? (size_t)roster->rows * roster->row_seats * sizeof *roster->seats : 0;
    launcher->state_bytes =
        workers * sizeof(struct worker_state) + roster->entry_count * sizeof(struct chorale_link) +
        sizeof(struct tallies) + seats_bytes + launcher->shop->job.size * sizeof(uint16_t[2]);
    void *memory;
    chorale_status status =
        device->ops->allocate(device, MEMORY_LOCAL, launcher->state_bytes, &memory);
    if (status != CHORALE_OK)
        return status;

    launcher->home.workers = memory;
    launcher->links = (struct chorale_link *)(launcher->home.workers + workers);
    launcher->home.tallies = (struct tallies *)(launcher->links + roster->entry_count);
    launcher->seats = (uint32_t *)(launcher->home.tallies + 1);
    launcher->refusals = (uint16_t *)((char *)launcher->seats + seats_bytes);
    if (seats_bytes)

        status = gpu_copy(device, roster->seats, seats_bytes, launcher->seats);
    return status == CHORALE_OK ? start_workers(launcher) : status;
}

chorale_status launcher_open(struct workshop *shop, struct watch *watch, struct launcher *launcher)
{
    launcher->shop = shop;
    launcher->home.watch = watch;
    launcher->fifo.abort = &watch->released;
    chorale_status status = kernels_load_stored(&shop->device, launcher->stored);
    if (status == CHORALE_OK)
        status = allocate_state(launcher);
    return status == CHORALE_OK ? launcher_upload_links(launcher) : status;
}

void launcher_close(struct launcher *launcher)
{
    if (!launcher->shop)
        return;
    const struct device *device = &launcher->shop->device;
    device->ops->release(device, MEMORY_LOCAL, launcher->state_bytes, launcher->home.workers);
    for (struct scratch *each = launcher->scratch, *next; each; each = next) {
        next = each->smaller;
        device->ops->release(device, MEMORY_LOCAL, each->bytes, each->memory);
        free(each);
    }
}

chorale_status launcher_launch(const struct launcher *launcher, CUfunction kernel,
                               bool starts_early, uint32_t blocks, uint32_t threads,
                               void **arguments)
{
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {blocks,           1,      1,           threads, 1, 1, 0,
                             launcher->stream, &early, starts_early};
    return driver_check(driver.cuLaunchKernelEx(&config, kernel, arguments, NULL),
                        "launching a kernel");
}

chorale_status launcher_upload_links(struct launcher *launcher)
{
    const struct wiring *wiring = &launcher->shop->wiring;
    if (launcher->links_uploaded == wiring->made)
        return CHORALE_OK;
    launcher->links_uploaded = wiring->made;
    return gpu_copy(&launcher->shop->device, wiring->table,
                    wiring->roster->entry_count * sizeof *wiring->table, launcher->links);
}

chorale_status launcher_prepare_transfers(struct launcher *launcher, const struct batch *batch,
                                          struct transfer_args *args, uint32_t *blocks)
{
    struct workshop *shop = launcher->shop;
    *args = (struct transfer_args){launcher->home,   launcher->links,    shop->layout.transfers,
                                   launcher->fifo,   launcher->refusals, batch->transfer_count,
                                   batch->send_count};
    if (!shop->links.all_mapped || shop->links.bells)
        args->layout.least_staged_bytes = 0;
    chorale_status status = CHORALE_OK;
    *blocks = 1;
    for (uint32_t i = 0; i < args->count && status == CHORALE_OK; i++) {
        const struct transfer *transfer = &batch->transfers[i];
        *blocks = (uint32_t)max_u64(*blocks, transfer_workers(&args->layout, transfer->bytes));
        status = wiring_require(&shop->wiring, transfer->peer);
    }
    return status == CHORALE_OK ? launcher_upload_links(launcher) : status;
}

/* Each is twice the one before, so that together they take at most twice the largest. */
chorale_status launcher_reserve_scratch(struct launcher *launcher, size_t bytes, void **memory)
{
    const struct device *device = &launcher->shop->device;
    struct scratch *largest = launcher->scratch;
    if (!largest || largest->bytes < bytes) {
        struct scratch *added = malloc(sizeof *added);
        if (!added)
            return fail_memory("a call");
        *added = (struct scratch){
            NULL, max_u64(bytes, largest ? 2 * largest->bytes : LEAST_SCRATCH_BYTES), largest};
        chorale_status status =
            device->ops->allocate(device, MEMORY_LOCAL, added->bytes, &added->memory);
        if (status != CHORALE_OK) {
            free(added);
            return status;
        }
        launcher->scratch = added;
    }
    *memory = launcher->scratch->memory;
    return CHORALE_OK;
}
