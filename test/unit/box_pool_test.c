/* The memory of network links. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "collectives/exec/net_layout.h"
#include "transports/core/net_conn.h"

static size_t allocated_bytes;

static chorale_status allocate(const struct device *device, enum memory_kind kind, size_t bytes,
                               void **out)
{
    (void)device, (void)kind;
    allocated_bytes += bytes;
    cr_assert_not_null(*out = malloc(bytes));
    return CHORALE_OK;
}

static void release(const struct device *device, enum memory_kind kind, size_t bytes, void *memory)
{
    (void)device, (void)kind;
    allocated_bytes -= bytes;
    free(memory);
}

static chorale_status lack_dma_buf(const struct device *device, void *memory, size_t bytes, int *fd)
{
    (void)device, (void)memory, (void)bytes;
    *fd = -1;
    return CHORALE_ERR_UNAVAILABLE;
}

static const struct device_ops ops = {allocate, release, .export_dma_buf = lack_dma_buf};

Test(box_pool, peer_with_only_small_traffic_takes_under_256_kib)
{
    enum { PEERS = 200, WORKERS = 32 };
    static struct job job = {.size = PEERS + 1,
                             .topology.nodes = {.count = PEERS + 1, .largest = 1}};
    cr_assert_eq(settings_load(&job.settings), CHORALE_OK);
    struct net_layout layout;
    net_layout_derive(&job, WORKERS, &layout);
    const struct device device = {.ops = &ops};
    struct box_pool pool = {0};
    struct box_memory last = {0};
    for (int link = 0; link < 2 * PEERS; link++) {
        size_t bytes = 2 * net_box_bytes(&layout.boxes[link % 2 ? LINK_BASIC : LINK_SMALL_PLANS]);
        struct box_memory memory;
        cr_assert_eq(box_pool_allocate(&pool, &device, MEMORY_LOCAL, bytes, &memory), CHORALE_OK);
        cr_assert(memory.dma_buf_offset + bytes <= GPU_PAGE_BYTES &&
                  memory.address != last.address);
        last = memory;
    }
    cr_assert_leq(allocated_bytes / PEERS, 256 * KIB);
    box_pool_close(&pool, &device, MEMORY_LOCAL, false);
    cr_assert_eq(allocated_bytes, 0);
}
