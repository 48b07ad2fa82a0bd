#include "transports/ofi/op_pool.h"

#include "lib/host.h"

#define CHUNK_OPS 64

struct ofi_op_chunk {
    struct ofi_op_chunk *next;
    struct ofi_region regions[MAX_OFI_RAILS];
    _Alignas(64) char ops[];
};

static size_t op_bytes(const struct ofi_op_pool *pool)
{
    return round_up(sizeof(struct ofi_op) + pool->buffer_bytes, 64);
}

static size_t chunk_bytes(const struct ofi_op_pool *pool)
{
    return sizeof(struct ofi_op_chunk) + CHUNK_OPS * op_bytes(pool);
}

void op_pool_init(size_t buffer_bytes, struct ofi_op_pool *pool)
{
    *pool = (struct ofi_op_pool){.buffer_bytes = buffer_bytes};
    STAILQ_INIT(&pool->free);
}

void op_pool_close(struct ofi_op_pool *pool)
{
    for (struct ofi_op_chunk *chunk = pool->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        host_unmap(chunk, chunk_bytes(pool));
    }
}

static chorale_status grow(struct ofi *ofi, struct ofi_op_pool *pool)
{
    void *memory;
    chorale_status status = host_map(chunk_bytes(pool), &memory);
    if (status != CHORALE_OK)
        return status;
    struct ofi_op_chunk *chunk = memory;
    chunk->next = pool->chunks;
    pool->chunks = chunk;
    for (uint32_t i = 0; i < ofi->domains.count && status == CHORALE_OK; i++)
        status = ofi_rail_register(&ofi->rails[i], (struct box_memory){memory, -1, 0},
                                   chunk_bytes(pool), NULL, &chunk->regions[i]);
    for (size_t i = 0; i < CHUNK_OPS && status == CHORALE_OK; i++) {
        struct ofi_op *op = (struct ofi_op *)(chunk->ops + i * op_bytes(pool));
        op->pool = pool;
        op->regions = chunk->regions;
        op_pool_give_back(op);
    }
    return status;
}

struct ofi_op *op_pool_take(struct ofi *ofi, enum ofi_op_kind kind, struct net_conn *conn)
{
    struct ofi_op_pool *pool =
        kind == OFI_SEND || kind == OFI_RECEIVE ? &ofi->messages : &ofi->rma_ops;
    if (STAILQ_EMPTY(&pool->free) && grow(ofi, pool) != CHORALE_OK)
        return NULL;
    struct ofi_op *op = STAILQ_FIRST(&pool->free);
    STAILQ_REMOVE_HEAD(&pool->free, link);
    *op = (struct ofi_op){.kind = kind,
                          .semaphore = OFI_NO_SEMAPHORE,
                          .conn = conn,
                          .pool = pool,
                          .regions = op->regions};
    return op;
}

void op_pool_give_back(struct ofi_op *op)
{
    STAILQ_INSERT_HEAD(&op->pool->free, op, link);
}
