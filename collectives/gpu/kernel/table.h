/* The kernels that one communicator launches, in the context of its GPU. */
#ifndef COLLECTIVES_GPU_KERNEL_TABLE_H
#define COLLECTIVES_GPU_KERNEL_TABLE_H

#include "collectives/gpu/kernel/args.h"
#include "lib/device/gpu.h"

/* The transfers that fit the smaller of the two kernels for any sizes. */
#define FEW_TRANSFERS 16

struct kernel_table {
    uint32_t capacity; /* in ranks, of the next line */
    CUfunction intranode, shifting_intranode, packets[PACKET_SCOPES];
    CUfunction pipeline, float32_pipeline, row_pipeline;
    CUfunction stepwise, fused, common_fused, gate, skip;
    CUfunction small_transfers[SMALL_SCOPES], few_transfers, transfers;
    CUfunction multicast, multicast_self_test;
};

/* The GPU must be current. `ranks` is the most that map each other's memory. */
chorale_status kernel_table_load(const struct device *device, uint32_t ranks,
                                 struct kernel_table *table);

/* Adds the multicast kernels. */
chorale_status kernel_table_load_multicast(const struct device *device, int ptx_version,
                                           struct kernel_table *table);

#endif
