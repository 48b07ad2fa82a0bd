#include "collectives/gpu/kernel/table.h"

#include <stdio.h>

#include "collectives/gpu/module.h"

/* The tests link a second build of the multicast kernels. */
#ifndef MULTICAST_FOLDER
#define MULTICAST_FOLDER FATBIN_FOLDER
#endif

EMBED(FATBIN_FOLDER, gate);
EMBED(FATBIN_FOLDER, skip);
EMBED(FATBIN_FOLDER, pipeline);
EMBED(FATBIN_FOLDER, stepwise);
EMBED(FATBIN_FOLDER, intranode);
EMBED(FATBIN_FOLDER, packets);
EMBED(FATBIN_FOLDER, transfers);
EMBED(MULTICAST_FOLDER, multicast);

static chorale_status load_family(const struct device *device, const void *fatbin, const char *name,
                                  struct kernel_family *family)
{
    chorale_status status = CHORALE_OK;
    for (size_t i = 0; i < KERNEL_SIZES && family->capacities[i] && status == CHORALE_OK; i++) {
        char symbol[64];
        snprintf(symbol, sizeof symbol, "chorale_%s_%u", name, family->capacities[i]);
        status = module_find_kernel(device, fatbin, symbol, &family->functions[i]);
    }
    return status;
}

chorale_status kernel_table_load(const struct device *device, struct kernel_table *table)
{
    const struct kernel_family by_ranks = {.capacities = {2, 4, 8}};
    *table = (struct kernel_table){.intranode = by_ranks,
                                   .packets = {by_ranks, by_ranks, by_ranks, by_ranks},
                                   .transfers.capacities = {16, MIN_TRANSFER_CAPACITY},
                                   .small_transfers.capacities = {PACKET_CREWS},
                                   .eager_transfers.capacities = {PACKET_CREWS}};
    const struct {
        const void *fatbin;
        const char *name;
        struct kernel_family *family;
    } families[] = {{intranode_fatbin, "intranode", &table->intranode},
                    {packets_fatbin, "packets", &table->packets[PACKETS_ANY]},
                    {packets_fatbin, "common_packets", &table->packets[PACKETS_COMMON]},
                    {packets_fatbin, "packet_sums", &table->packets[PACKETS_SUM]},
                    {packets_fatbin, "ragged_packet_sums", &table->packets[PACKETS_RAGGED_SUM]},
                    {transfers_fatbin, "transfers", &table->transfers},
                    {transfers_fatbin, "small_transfers", &table->small_transfers},
                    {transfers_fatbin, "eager_transfers", &table->eager_transfers}};
    chorale_status status = CHORALE_OK;
    for (size_t i = 0; i < LENGTH(families) && status == CHORALE_OK; i++)
        status = load_family(device, families[i].fatbin, families[i].name, families[i].family);
    if (status == CHORALE_OK)
        status = module_find_kernel(device, pipeline_fatbin, "chorale_pipeline", &table->pipeline);
    if (status == CHORALE_OK)
        status = module_find_kernel(device, stepwise_fatbin, "chorale_stepwise", &table->stepwise);
    if (status == CHORALE_OK)
        status = module_find_kernel(device, gate_fatbin, "chorale_gate", &table->gate);
    if (status == CHORALE_OK)
        status = module_find_kernel(device, skip_fatbin, "chorale_skip", &table->skip);
    if (status != CHORALE_OK)
        return status;
    return driver_check(driver.cuFuncGetAttribute(&table->ptx_version,
                                                  CU_FUNC_ATTRIBUTE_PTX_VERSION, table->pipeline),
                        "loading the kernels");
}

chorale_status kernel_table_load_multicast(const struct device *device, struct kernel_table *table)
{
    if (table->ptx_version < 90)
        return fail(CHORALE_ERR_UNAVAILABLE,
                    "the kernels for its %s were built for compute capability %d, and multicast "
                    "needs 90 or more in CUDA_ARCHS",
                    device->name, table->ptx_version);
    chorale_status status =
        module_find_kernel(device, multicast_fatbin, "chorale_multicast", &table->multicast);
    if (status != CHORALE_OK)
        return status;
    return module_find_kernel(device, multicast_fatbin, "chorale_multicast_self_test",
                              &table->multicast_self_test);
}
