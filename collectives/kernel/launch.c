#include "collectives/kernel/launch.h"

#include <string.h>

#include "collectives/kernel/lower.h"
#include "lib/names.h"

#define WARP 32

chorale_status launcher_upload_links(struct launcher *launcher)
{
    const struct wiring *wiring = &launcher->shop->wiring;
    if (launcher->links_uploaded == wiring->made)
        return CHORALE_OK;
    launcher->links_uploaded = wiring->made;
    return gpu_copy(&launcher->shop->device, wiring->table,
                    wiring->roster->entry_count * sizeof *wiring->table, launcher->links);
}

static chorale_status launch(const struct launcher *launcher, CUfunction kernel, uint32_t blocks,
                             uint32_t threads, void **arguments)
{
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {
        blocks, 1, 1, threads, 1, 1, 0, launcher->stream, &early, launcher->kernels.start_early};
    return driver_check(driver.cuLaunchKernelEx(&config, kernel, arguments, NULL),
                        "launching a kernel");
}

/* The answer depends only on what all ranks agree on. */
static bool starts_as_packets(const struct workshop *shop, const struct plan *plan)
{
    return shop->layout.packet_rows && shop->links.all_mapped &&
           (plan->extent_count || plan->part_bytes <= shop->layout.packet_part_bytes);
}

static struct operands operands_of(const struct workshop *shop, const struct call *call)
{
    chorale_type type = op_is_bitwise(call->op) ? CHORALE_UINT32 : call->type;
    return (struct operands){.signature = signature_of_call(call),
                             .type = type,
                             .op = call->op,
                             .element_bytes = (uint8_t)chorale_type_bytes(type),
                             .divisor = call->op == CHORALE_AVG ? shop->job.size : 0,
                             .scale = call->scale};
}

static chorale_status launch_packets(const struct launcher *launcher, const struct call *call,
                                     const struct walk *walk)
{
    const struct workshop *shop = launcher->shop;
    struct packet_args args = {.home = launcher->home,
                               .operands = operands_of(shop, call),
                               .size = shop->job.size,
                               .rank = shop->job.rank,
                               .half_bytes = (uint32_t)chorale_packet_half_bytes(
                                   layout_packet_payload_bytes(&shop->layout))};
    for (uint32_t peer = 0; peer < args.size; peer++) {
        if (peer != args.rank) {
            args.peers[peer].in = shop->wiring.table[peer].inbox + shop->layout.packets_offset;
            args.peers[peer].out = shop->wiring.table[peer].outbox + shop->layout.packets_offset;
        }
    }
    uint64_t bytes = lower_to_packets(&shop->layout, call, walk, &args);
    uint32_t blocks = walk->tiling->workers;
    uint64_t rows = divide_up(bytes, (uint64_t)blocks * CHORALE_PACKET_ROW_BYTES);
    const struct kernel_family *family =
        packet_args_are_sum(&args) ? &launcher->kernels.packet_sums : &launcher->kernels.packets;
    return launch(launcher, kernel_for(family, args.size), blocks,
                  (uint32_t)min_u64((rows + 1) * WARP, PACKET_THREADS), (void *[]){&args});
}

/* The plan and its tiling are in `args` already. */
static chorale_status launch_pipeline(struct launcher *launcher, const struct call *call,
                                      struct pipeline_args *args)
{
    struct workshop *shop = launcher->shop;
    chorale_status status = wiring_require_plan(&shop->wiring, &args->plan);
    if (status == CHORALE_OK)
        status = launcher_upload_links(launcher);
    if (status != CHORALE_OK)
        return status;
    args->home = launcher->home;
    args->operands = operands_of(shop, call);
    args->input = (uintptr_t)call->input;
    args->output = (uintptr_t)call->output;
    args->links = launcher->links;
    args->seats = launcher->seats;
    memcpy(args->channels, shop->layout.channels, sizeof args->channels);
    args->fifo = launcher->fifo;
    args->mailboxes_offset = shop->layout.lanes_bytes;
    args->rank = shop->job.rank;
    args->size = shop->job.size;
    args->is_rooted = collective_traits[call->collective].root != HAS_NO_ROOT;
    args->offers = workshop_find_keys(shop, call, &args->plan, &args->keys);
    if (call->extents)
        memcpy(launcher->extents, call->extents, args->plan.extent_count * sizeof *call->extents);
    return launch(launcher, kernel_for(&launcher->kernels.pipeline, args->plan.extent_count),
                  args->tiling.workers, PIPELINE_THREADS, (void *[]){args, launcher->extents});
}

chorale_status launch_call(struct launcher *launcher, const struct call *call)
{
    const struct workshop *shop = launcher->shop;
    struct pipeline_args args = {0};
    plan_call(&shop->planner, call, &args.plan);
    args.tiling = layout_tiling(&shop->layout, &args.plan);
    args.continues = starts_as_packets(shop, &args.plan);
    if (args.continues) {
        chorale_status status = launch_packets(
            launcher, call, &(struct walk){&args.plan, &args.tiling, call->extents, NULL, 0});
        args.tiling.least_part_bytes = shop->layout.packet_part_bytes + 1;
        if (status != CHORALE_OK || args.plan.part_bytes < args.tiling.least_part_bytes)
            return status;
    }
    return launch_pipeline(launcher, call, &args);
}

chorale_status launch_transfers(struct launcher *launcher, const struct batch *batch)
{
    struct workshop *shop = launcher->shop;
    chorale_status status = CHORALE_OK;
    uint32_t blocks = 1;
    for (uint32_t i = 0; i < batch->transfer_count && status == CHORALE_OK; i++) {
        blocks = (uint32_t)max_u64(
            blocks, transfer_workers(batch->transfers[i].bytes, shop->layout.workers));
        status = wiring_require(&shop->wiring, batch->transfers[i].peer);
    }
    if (status == CHORALE_OK)
        status = launcher_upload_links(launcher);
    if (status != CHORALE_OK)
        return status;
    struct transfer_args args = {
        launcher->home, launcher->links,       shop->layout.channels[CHANNEL_PAIR],
        launcher->fifo, batch->transfer_count, batch->send_count};
    return launch(launcher, kernel_for(&launcher->kernels.transfers, args.count), blocks,
                  TRANSFER_THREADS, (void *[]){&args, (void *)batch->transfers});
}
