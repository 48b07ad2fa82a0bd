#include "transports/channel/queues.h"

#include "transports/channel/exposure.h"

chorale_status gpu_queues_start_op(struct gpu_queues *queues, chorale_channel *channel,
                                   const struct channel_op *op)
{
    struct access *access;
    if (!access_begin(channel, op, &access))
        return access_try_fail(channel, "has used it");
    chorale_status status;
    char *target = channel->peer_memory + op->offset;
    bool puts = op->kind == CHORALE_COMMAND_PUT;
    if (op->kind == CHORALE_COMMAND_SIGNAL) {
        status = device_store_semaphore(queues->device, target, op->value);
    } else {
        access_add_in_flight(channel, op);
        channel->activity++;
        status = queues->ops->start_copy(queues, op->queue, puts ? op->buffer : target, op->bytes,
                                         puts ? target : op->buffer);
    }
    access_end(access);
    return status;
}

void gpu_queues_add_channel(const struct gpu_queues *queues, chorale_channel *channel)
{
    uint64_t *state = &queues->peer_states[channel->handle.index];
    chorale_semaphore_set(state, CHORALE_PEER_OPEN);
    channel->handle.spare[0] = (uintptr_t)state;
}

void gpu_queues_report_close(const struct gpu_queues *queues, const chorale_channel *channel)
{
    uint64_t *state = &queues->peer_states[channel->handle.index];
    uint64_t seen = chorale_semaphore_read(state);
    if (seen == CHORALE_PEER_AWAITED)
        access_try_fail(channel, "has a kernel that waits on it");
    if (seen == CHORALE_PEER_OPEN) {
        chorale_semaphore_fence();
        chorale_semaphore_set(state, CHORALE_PEER_CLOSED);
    }
}
