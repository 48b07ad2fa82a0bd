#include "collectives/kernel/launch.h"

#include "collectives/kernel/lower.h"

#define WARP 32

chorale_status launcher_upload_links(struct launcher *launcher)
{
    const struct wiring *wiring = &launcher->shop->wiring;
    if (launcher->links_uploaded == wiring->made)
        return CHORALE_OK;
    launcher->links_uploaded = wiring->made;
    return gpu_upload(&launcher->shop->device, wiring->table,
                      wiring->roster->entry_count * sizeof *wiring->table, launcher->links);
}

static chorale_status launch(const struct launcher *launcher, CUfunction kernel, uint32_t blocks,
                             uint32_t threads, CUstream stream, void **arguments)
{
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {blocks, 1, 1,      threads, 1,
                             1,      0, stream, &early,  launcher->kernels.start_early};
    return driver_check(driver.cuLaunchKernelEx(&config, kernel, arguments, NULL),
                        "launching a kernel");
}

/* The answer depends only on what all ranks agree on. */
static bool fits_packets(const struct workshop *shop, const struct pipeline_args *call,
                         struct packet_phases *phases)
{
    const struct layout *layout = &shop->layout;
    return layout->packet_payload_bytes && shop->links.all_mapped &&
           call->plan.message_bytes <= layout->largest_packet_call_bytes &&
           lower_to_packets(&call->plan, shop->job.size, phases) &&
           (phases->shares ? 2 : 1) * round_up(call->tiling.tile_bytes, CHORALE_PACKET_ROW_BYTES) <=
               layout->packet_payload_bytes;
}

static chorale_status launch_packets(const struct launcher *launcher,
                                     const struct pipeline_args *call, struct packet_phases phases,
                                     CUstream stream)
{
    const struct workshop *shop = launcher->shop;
    struct packet_args args = {
        .home = launcher->home,
        .operands = call->operands,
        .phases = phases,
        .size = shop->job.size,
        .peers = (1u << shop->job.size) - 1 - (1u << shop->job.rank),
        .units = (uint32_t)round_up(call->tiling.tile_bytes / PACKET_UNIT_BYTES, WARP),
        .is_plain = ((uintptr_t)call->operands.input | (uintptr_t)call->operands.output |
                     call->plan.message_bytes | call->plan.part_bytes) %
                        PACKET_UNIT_BYTES ==
                    0,
        .message_bytes = (uint32_t)call->plan.message_bytes,
        .part_bytes = (uint32_t)call->plan.part_bytes,
        .tile_bytes = (uint32_t)call->tiling.tile_bytes,
        .half_bytes = (uint32_t)chorale_packet_half_bytes(shop->layout.packet_payload_bytes)};
    for (uint32_t peer = 0; peer < args.size; peer++) {
        if (peer != shop->job.rank) {
            args.boxes[peer].in = shop->wiring.table[peer].inbox + shop->layout.lanes_bytes;
            args.boxes[peer].out = shop->wiring.table[peer].outbox + shop->layout.lanes_bytes;
        }
    }
    uint64_t threads = min_u64(args.units, PACKET_DATA_THREADS);
    return launch(launcher, kernel_for(&launcher->kernels.packets, args.size), call->tiling.workers,
                  (uint32_t)threads + WARP, stream, (void *[]){&args});
}

chorale_status launch_call(struct launcher *launcher, const struct call *call)
{
    struct workshop *shop = launcher->shop;
    struct pipeline_args args = {
        .home = launcher->home,
        .links = launcher->links,
        .channels = {shop->layout.channels[CHANNEL_UP], shop->layout.channels[CHANNEL_DOWN]},
        .fifo = launcher->fifo};
    plan_call(&shop->planner, call, &args.plan);
    args.tiling = layout_tiling(&shop->layout, &args.plan);
    args.operands = (struct operands){
        .input = driver_pointer((CUdeviceptr)call->input - args.plan.input_origin),
        .output = call->output,
        .signature = signature_of_call(call),
        .type = call->type,
        .op = call->op,
        .divisor = call->op == CHORALE_AVG ? shop->job.size : 0};
    struct packet_phases phases;
    if (fits_packets(shop, &args, &phases))
        return launch_packets(launcher, &args, phases, call->stream);
    chorale_status status = wiring_require_plan(&shop->wiring, &args.plan);
    if (status == CHORALE_OK)
        status = launcher_upload_links(launcher);
    if (status != CHORALE_OK)
        return status;
    return launch(launcher, launcher->kernels.pipeline, args.tiling.workers, PIPELINE_THREADS,
                  call->stream, (void *[]){&args});
}

chorale_status launch_transfers(struct launcher *launcher, const struct batch *batch,
                                CUstream stream)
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
                  TRANSFER_THREADS, stream, (void *[]){&args, (void *)batch->transfers});
}
