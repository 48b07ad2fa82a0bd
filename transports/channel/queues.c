#include "transports/channel/queues.h"

#include "transports/channel/exposure.h"

chorale_status dock_start_task(struct dock *dock, chorale_channel *channel, const struct task *task)
{
    struct access *access;
    chorale_status status = access_begin(channel, task, &access);
    if (status != CHORALE_OK)
        return status;
    char *place = channel->peer_memory + task->offset;
    bool puts = task->kind == CHORALE_COMMAND_PUT;
    if (task->kind == CHORALE_COMMAND_SIGNAL) {
        status = device_store_semaphore(dock->device, place, task->value);
    } else {
        access_add_in_flight(channel, task);
        channel->activity++;
        status = dock->ops->start_copy(dock, task->queue, puts ? task->buffer : place, task->bytes,
                                       puts ? place : task->buffer);
    }
    access_end(access);
    return status;
}

void dock_admit(const struct dock *dock, chorale_channel *channel)
{
    uint64_t *state = &dock->peer_states[channel->handle.index];
    chorale_semaphore_set(state, CHORALE_PEER_OPEN);
    channel->handle.spare[0] = (uintptr_t)state;
}

void dock_report_closing(const struct dock *dock, const chorale_channel *channel)
{
    uint64_t *state = &dock->peer_states[channel->handle.index];
    uint64_t seen = chorale_semaphore_read(state);
    if (seen == CHORALE_PEER_AWAITED)
        access_fail(channel, "has a kernel that waits on it");
    if (seen == CHORALE_PEER_OPEN) {
        chorale_semaphore_fence();
        chorale_semaphore_set(state, CHORALE_PEER_CLOSED);
    }
}
