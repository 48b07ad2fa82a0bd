/* Memory for the boxes of a network's links. A NIC registers GPU memory by a dma-buf of whole 2 MiB
 * pages, so small boxes share a page. Nothing is freed before the pool is closed. */
#ifndef TRANSPORTS_CORE_BOX_POOL_H
#define TRANSPORTS_CORE_BOX_POOL_H

#include "lib/base.h"
#include "lib/device/device.h"

#define GPU_PAGE_BYTES (2 * MIB)

/* Starts zeroed. */
struct box_pool {
    struct box_chunk *chunks; /* the first has the most room */
    size_t min_chunk_bytes;
};

/* Zeroed memory that starts on a page of the host. */
struct box_memory {
    char *address;
    int dma_buf; /* the pool's, or -1 */
    size_t dma_buf_offset;
};

/* All calls on a pool must name the same device and kind of memory. */
chorale_status box_pool_allocate(struct box_pool *pool, const struct device *device,
                                 enum memory_kind kind, size_t bytes, struct box_memory *out);
void box_pool_close(struct box_pool *pool, const struct device *device, enum memory_kind kind,
                    bool keeps_memory);

#endif
