#include "transports/channel/rdma.h"

#include <stdlib.h>

/* Below these, two copies by a CPU cost less than another work request, and than registering. */
#define MIN_WRITTEN_BYTES (4 * KIB)
#define MIN_REGISTERED_BYTES MIB

chorale_status rdma_register_channel(const struct rdma *rdma, chorale_channel *channel)
{
    return net_register(rdma->net, channel->handle.memory, channel->handle.bytes, &channel->region);
}

static struct buffer_region *register_buffer(struct rdma *rdma, const struct channel_op *op)
{
    struct buffer_region *buffer = calloc(1, sizeof *buffer);
    if (!buffer || net_register(rdma->net, op->buffer, op->bytes, &buffer->region) != CHORALE_OK) {
        free(buffer);
        return NULL;
    }
    buffer->is_in_use = true;
    SLIST_INSERT_HEAD(&rdma->buffers, buffer, link);
    return buffer;
}

void rdma_prepare_op(struct rdma *rdma, bool is_gpu_rank, struct channel_op *op)
{
    const chorale_channel *channel = op->channel;
    if (!channel->peer_address || (!is_gpu_rank && op->bytes < MIN_WRITTEN_BYTES))
        return;
    op->is_written = channel->region.state &&
                     range_holds((uintptr_t)channel->handle.memory, channel->handle.bytes,
                                 (uintptr_t)op->buffer, op->bytes);
    if (!op->is_written && !is_gpu_rank && op->bytes >= MIN_REGISTERED_BYTES)
        op->is_written = (op->own_region = register_buffer(rdma, op));
}

void rdma_end_op(const struct channel_op *op, uint64_t pieces)
{
    if (!op->own_region)
        return;
    op->own_region->is_in_use = false;
    op->own_region->last_piece = pieces;
}

static void release_if(struct rdma *rdma, bool releases_all, uint64_t credited)
{
    for (struct buffer_region **place = &SLIST_FIRST(&rdma->buffers), *buffer; (buffer = *place);) {
        if (!releases_all && (buffer->is_in_use || buffer->last_piece > credited)) {
            place = &SLIST_NEXT(buffer, link);
            continue;
        }
        *place = SLIST_NEXT(buffer, link);
        net_deregister(rdma->net, &buffer->region);
        free(buffer);
    }
}

void rdma_release_buffers(struct rdma *rdma, uint64_t credited)
{
    release_if(rdma, false, credited);
}

void rdma_revoke_buffers(struct rdma *rdma)
{
    release_if(rdma, true, 0);
}
