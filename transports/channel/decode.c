#include "transports/channel/decode.h"

#include <inttypes.h>
#include <string.h>

_Static_assert(sizeof(struct chorale_command) == sizeof(struct chorale_notice) &&
                   offsetof(struct chorale_command, route) ==
                       offsetof(struct chorale_notice, posted_to),
               "an order travels as a notice");

static chorale_status add(struct errand *errand, struct task task)
{
    const chorale_channel_handle *handle = &errand->channel->handle;
    errand->tasks[errand->count++] = task;
    return task_check(&task, handle->peer_bytes, (uint32_t)handle->peer);
}

/* The tile follows its semaphore, and lies at the same offset at both ends. */
static chorale_status add_tile(struct errand *errand, const struct chorale_notice *notice)
{
    uint64_t offset = (uintptr_t)notice->semaphore - (uintptr_t)errand->channel->handle.memory;
    chorale_status status =
        add(errand, (struct task){CHORALE_COMMAND_PUT, .buffer = (char *)(notice->semaphore + 1),
                                  .offset = offset + sizeof notice->value, .bytes = notice->bytes});
    if (status != CHORALE_OK)
        return status;
    return add(errand,
               (struct task){CHORALE_COMMAND_SIGNAL, .offset = offset, .value = notice->value});
}

chorale_status errand_read(const struct chorale_notice *entry, uint64_t ticket,
                           chorale_channel *const *channels, uint32_t index_end, struct errand *out)
{
    struct chorale_command order;
    memcpy(&order, entry, sizeof order);
    uint32_t index = order.route % (1u << CHORALE_ROUTE_QUEUE_SHIFT);
    struct task task = {order.route >> CHORALE_ROUTE_KIND_SHIFT,
                        (order.route >> CHORALE_ROUTE_QUEUE_SHIFT) % CHORALE_COPY_QUEUES,
                        chorale_address(order.operand),
                        order.offset,
                        order.bytes,
                        .value = order.operand};
    out->channel = index < index_end ? channels[index] : NULL;
    out->count = 0;
    if (!out->channel || !out->channel->is_open || task.kind > CHORALE_COMMAND_MISMATCH)
        return fail(CHORALE_ERR_ARGUMENT, "it has been closed");

    switch (task.kind) {
    case CHORALE_COMMAND_NOTICE:
        return add_tile(out, entry);
    case CHORALE_COMMAND_FLUSH:
        task.value = ticket + 1;
        return add(out, task);
    case CHORALE_COMMAND_OUT_OF_RANGE:
        task = (struct task){CHORALE_COMMAND_PUT, .offset = order.offset, .bytes = order.operand};
        return task_check(&task, out->channel->handle.peer_bytes,
                          (uint32_t)out->channel->handle.peer);
    case CHORALE_COMMAND_MISMATCH:
        return fail(CHORALE_ERR_MISMATCH,
                    "rank %d sent a tile of a buffer with %" PRIu64
                    " bytes, and the receiver's has %" PRIu64 ", or other workers",
                    out->channel->handle.peer, order.operand, order.offset);
    default:
        return add(out, task);
    }
}
