#include "transports/channel/rdma.h"

#include <stdlib.h>

/* Below these, two copies by a CPU cost less than another work request, and than registering. */
#define MIN_WRITTEN_BYTES (4 * KIB)
#define MIN_REGISTERED_BYTES MIB

chorale_status rdma_register_channel(const struct rdma *rdma, chorale_channel *channel)
{
    return net_register(rdma->net, channel->handle.memory, channel->handle.bytes, &channel->region);
}

void rdma_offer_nic(const struct rdma *rdma, const struct chorale_link *link,
                    chorale_channel *channel)
{
    if (!channel->peer_address || (channel->handle.bytes && !channel->region.state))
        return;
    struct net_nic_queue queue = net_nic_queue(rdma->net, link);
    uint64_t *spare = channel->handle.spare;
    channel->nic_queue = queue.on_host;
    spare[CHORALE_SPARE_NIC_QUEUE] = (uintptr_t)queue.on_gpu;
    spare[CHORALE_SPARE_PEER_START] = channel->peer_address;
    spare[CHORALE_SPARE_KEYS] =
        (uint64_t)channel->peer_key.words[0] << 32 | channel->region.local_key.words[0];
}

uint64_t rdma_kernel_posts(const chorale_channel *channel)
{
    return channel->nic_queue ? chorale_semaphore_read(&channel->nic_queue->status->posted) : 0;
}

bool rdma_has_completed(const chorale_channel *channel, uint64_t posts)
{
    return !posts || rdma_kernel_posts(channel) - posts >= channel->nic_queue->window ||
           chorale_nic_poll(channel->nic_queue, posts - 1) == CHORALE_NIC_DONE;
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
