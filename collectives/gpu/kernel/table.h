/* The kernel executor's kernels, as loaded into the current context. */
#ifndef COLLECTIVES_GPU_KERNEL_TABLE_H
#define COLLECTIVES_GPU_KERNEL_TABLE_H

#include "collectives/gpu/kernel/args.h"
#include "lib/device/gpu.h"

#define KERNEL_SIZES 3

/* Builds of one kernel for different numbers of ranks or transfers. The smallest comes
 * first, and unused entries have a capacity of 0. */
struct kernel_family {
    uint32_t capacities[KERNEL_SIZES];
    CUfunction functions[KERNEL_SIZES];
};

struct kernel_table {
    int ptx_version; /* the compute capability that the kernels were built for */
    struct kernel_family intranode, packets[PACKET_SCOPES], transfers, small_transfers,
        eager_transfers;
    CUfunction pipeline, stepwise, gate, skip;
    CUfunction multicast, multicast_self_test; /* NULL unless the communicator uses multicast */
};

/* Loads all but the multicast kernels. */
chorale_status kernel_table_load(const struct device *device, struct kernel_table *table);

/* Adds the multicast kernels. CHORALE_ERR_UNAVAILABLE if they were built for an older GPU. */
chorale_status kernel_table_load_multicast(const struct device *device, struct kernel_table *table);

/* The smallest build whose capacity is at least `need`, or else the largest. */
static inline CUfunction kernel_for(const struct kernel_family *family, uint32_t need)
{
    size_t size = 0;
    while (size + 1 < KERNEL_SIZES && family->capacities[size + 1] &&
           family->capacities[size] < need)
        size++;
    return family->functions[size];
}

#endif
