#include "collectives/gpu/kernel/table.h"

#include <stdio.h>

#include "lib/device/module.h"

/* The tests link other builds of some kernels. These are the ones with `multimem` instructions. */
#ifndef MULTICAST_FOLDER
#define MULTICAST_FOLDER FATBIN_FOLDER
#endif

EMBED(FATBIN_FOLDER, gate);
EMBED(FATBIN_FOLDER, skip);
EMBED(MULTICAST_FOLDER, pipeline);
EMBED(FATBIN_FOLDER, wide_pipeline);
EMBED(FATBIN_FOLDER, float32_pipeline);
EMBED(FATBIN_FOLDER, wide_float32_pipeline);
EMBED(FATBIN_FOLDER, row_pipeline);
EMBED(FATBIN_FOLDER, wide_row_pipeline);
EMBED(FATBIN_FOLDER, stepwise);
EMBED(FATBIN_FOLDER, intranode);
EMBED(MULTICAST_FOLDER, packets);
EMBED(FATBIN_FOLDER, fused);
EMBED(FATBIN_FOLDER, transfers);
EMBED(MULTICAST_FOLDER, multicast);

static uint32_t capacity_for(uint32_t ranks)
{
#define ENTRY(capacity) capacity,
    static const uint32_t capacities[] = {FOR_EACH_CAPACITY(ENTRY)};
#undef ENTRY
    size_t i = 0;
    while (i + 1 < LENGTH(capacities) && capacities[i] < ranks)
        i++;
    return capacities[i];
}

#define PIPELINE(name) \
    { \
        ranks > MAX_FAN ? wide_##name##_fatbin : name##_fatbin, \
            ranks > MAX_FAN ? "wide_" #name : #name, 0, &table->name \
    }

chorale_status kernel_table_load(const struct device *device, uint32_t ranks,
                                 struct kernel_table *table)
{
    uint32_t capacity = capacity_for(ranks);
    *table = (struct kernel_table){.capacity = capacity};
    const struct {
        const void *fatbin;
        const char *name;
        uint32_t capacity; /* ends the name, unless it is 0 */
        CUfunction *kernel;
    } kernels[] = {
        {intranode_fatbin, "intranode", capacity, &table->intranode},
        {intranode_fatbin, capacity > CHORALE_PACKET_BATCH ? "intranode" : "shifting_intranode",
         capacity, &table->shifting_intranode},
        {packets_fatbin, "packets", capacity, &table->packets[PACKETS_ANY]},
        {packets_fatbin, "common_packets", capacity, &table->packets[PACKETS_COMMON]},
        {packets_fatbin, "packet_sums", capacity, &table->packets[PACKETS_SUM]},
        {packets_fatbin, "ragged_packet_sums", capacity, &table->packets[PACKETS_RAGGED_SUM]},
        {transfers_fatbin, "transfers", MIN_TRANSFER_CAPACITY, &table->transfers},
        {transfers_fatbin, "transfers", FEW_TRANSFERS, &table->few_transfers},
        {transfers_fatbin, "small_transfers", PACKET_CREWS, &table->small_transfers[SMALL_ANY]},
        {transfers_fatbin, "aligned_small_transfers", PACKET_CREWS,
         &table->small_transfers[SMALL_ALIGNED]},
        {transfers_fatbin, "eager_transfers", PACKET_CREWS, &table->small_transfers[SMALL_EAGER]},
        PIPELINE(pipeline),
        PIPELINE(float32_pipeline),
        PIPELINE(row_pipeline),
        {fused_fatbin, "fused", 0, &table->fused},
        {fused_fatbin, "common_fused", (uint32_t)min_u64(capacity, CHORALE_PACKET_BATCH),
         &table->common_fused},
        {stepwise_fatbin, "stepwise", 0, &table->stepwise},
        {gate_fatbin, "gate", 0, &table->gate},
        {skip_fatbin, "skip", 0, &table->skip}};
    chorale_status status = CHORALE_OK;
    for (size_t i = 0; i < LENGTH(kernels) && status == CHORALE_OK; i++) {
        char symbol[64];
        snprintf(symbol, sizeof symbol, kernels[i].capacity ? "chorale_%s_%u" : "chorale_%s",
                 kernels[i].name, kernels[i].capacity);
        status = module_find_kernel(device, kernels[i].fatbin, symbol, kernels[i].kernel);
    }
    return status;
}

chorale_status kernel_table_load_multicast(const struct device *device, int ptx_version,
                                           struct kernel_table *table)
{
    if (ptx_version < 90)
        return fail(CHORALE_ERR_UNAVAILABLE,
                    "the kernels for its %s were built for compute capability %d, and multicast "
                    "needs 90 or more in CUDA_ARCHS",
                    device->name, ptx_version);
    chorale_status status =
        module_find_kernel(device, multicast_fatbin, "chorale_multicast", &table->multicast);
    if (status != CHORALE_OK)
        return status;
    return module_find_kernel(device, multicast_fatbin, "chorale_multicast_self_test",
                              &table->multicast_self_test);
}
