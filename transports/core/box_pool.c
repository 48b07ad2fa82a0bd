#include "transports/core/box_pool.h"

#include <stdlib.h>
#include <unistd.h>

#include "lib/fd.h"
#include "lib/status.h"
#include "lib/topology/locality.h"

struct box_chunk {
    char *base;
    size_t bytes, used;
    int dma_buf;
    struct box_chunk *next;
};

static size_t room_in(const struct box_chunk *chunk)
{
    return chunk ? chunk->bytes - chunk->used : 0;
}

/* A GPU's driver packs small pinned allocations, so a chunk of those has a page to spare. */
static chorale_status allocate_chunk(const struct device *device, enum memory_kind kind,
                                     size_t bytes, struct box_chunk *chunk)
{
    void *base = NULL;
    size_t page_bytes = (size_t)getpagesize();
    *chunk = (struct box_chunk){.bytes = kind == MEMORY_LOCAL    ? round_up(bytes, GPU_PAGE_BYTES)
                                         : device_is_gpu(device) ? bytes + page_bytes
                                                                 : bytes,
                                .dma_buf = -1};
    struct numa_scope scope = locality_enter_memory(device->pci_id);
    chorale_status status = device->ops->allocate(device, kind, chunk->bytes, &base);
    locality_leave_memory(scope);
    chunk->base = base;
    chunk->used = kind == MEMORY_HOST ? -(uintptr_t)base % page_bytes : 0;
    /* If the export fails, the transport registers by address. */
    if (status == CHORALE_OK && kind == MEMORY_LOCAL)
        device->ops->export_dma_buf(device, base, chunk->bytes, &chunk->dma_buf);
    return status;
}

static struct box_memory take_from(struct box_chunk *chunk, size_t bytes)
{
    size_t offset = chunk->used;
    chunk->used += bytes;
    return (struct box_memory){chunk->base + offset, chunk->dma_buf, offset};
}

chorale_status box_pool_allocate(struct box_pool *pool, const struct device *device,
                                 enum memory_kind kind, size_t bytes, struct box_memory *out)
{
    bytes = round_up(bytes, (size_t)getpagesize());
    if (bytes <= room_in(pool->chunks)) {
        *out = take_from(pool->chunks, bytes);
        return CHORALE_OK;
    }
    struct box_chunk *chunk = malloc(sizeof *chunk);
    chorale_status status =
        chunk ? allocate_chunk(device, kind, max_u64(bytes, pool->min_chunk_bytes), chunk)
              : fail_memory("a link");
    if (status != CHORALE_OK) {
        free(chunk);
        return status;
    }
    *out = take_from(chunk, bytes);
    struct box_chunk **place =
        room_in(chunk) < room_in(pool->chunks) ? &pool->chunks->next : &pool->chunks;
    chunk->next = *place;
    *place = chunk;
    return CHORALE_OK;
}

void box_pool_close(struct box_pool *pool, const struct device *device, enum memory_kind kind,
                    bool keeps_memory)
{
    for (struct box_chunk *chunk; (chunk = pool->chunks); free(chunk)) {
        pool->chunks = chunk->next;
        fd_close(&chunk->dma_buf);
        if (!keeps_memory)
            device->ops->release(device, kind, chunk->bytes, chunk->base);
    }
}
