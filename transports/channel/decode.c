#include "transports/channel/decode.h"

#include <inttypes.h>
#include <string.h>

_Static_assert(sizeof(struct chorale_command) == sizeof(struct chorale_notice) &&
                   offsetof(struct chorale_command, route) ==
                       offsetof(struct chorale_notice, posted_to),
               "a command travels as a notice");

static chorale_status add(struct decoded_command *decoded, struct channel_op op)
{
    const chorale_channel_handle *handle = &decoded->channel->handle;
    decoded->ops[decoded->count++] = op;
    return channel_op_check(&op, handle->peer_bytes, (uint32_t)handle->peer);
}

/* The tile follows its semaphore, and lies at the same offset at both ends. */
static chorale_status add_tile(struct decoded_command *decoded, const struct chorale_notice *notice)
{
    uint64_t offset = (uintptr_t)notice->semaphore - (uintptr_t)decoded->channel->handle.memory;
    chorale_status status =
        add(decoded,
            (struct channel_op){CHORALE_COMMAND_PUT, .buffer = (char *)(notice->semaphore + 1),
                                .offset = offset + sizeof notice->value, .bytes = notice->bytes});
    if (status != CHORALE_OK)
        return status;
    return add(decoded, (struct channel_op){CHORALE_COMMAND_SIGNAL, .offset = offset,
                                            .value = notice->value});
}

chorale_status command_decode(const struct chorale_notice *entry, uint64_t ticket,
                              chorale_channel *const *channels, uint32_t index_end,
                              struct decoded_command *out)
{
    struct chorale_command command;
    memcpy(&command, entry, sizeof command);
    uint32_t index = command.route % (1u << CHORALE_ROUTE_QUEUE_SHIFT);
    struct channel_op op = {command.route >> CHORALE_ROUTE_KIND_SHIFT,
                            (command.route >> CHORALE_ROUTE_QUEUE_SHIFT) % CHORALE_COPY_QUEUES,
                            chorale_address(command.operand),
                            command.offset,
                            command.bytes,
                            .value = command.operand};
    out->channel = index < index_end ? channels[index] : NULL;
    out->count = 0;
    if (!out->channel || !out->channel->is_open || op.kind > CHORALE_COMMAND_MISMATCH)
        return fail(CHORALE_ERR_ARGUMENT, "it has been closed");

    switch (op.kind) {
    case CHORALE_COMMAND_NOTICE:
        return add_tile(out, entry);
    case CHORALE_COMMAND_FLUSH:
        op.value = ticket + 1;
        return add(out, op);
    case CHORALE_COMMAND_OUT_OF_RANGE:
        op = (struct channel_op){CHORALE_COMMAND_PUT, .offset = command.offset,
                                 .bytes = command.operand};
        return channel_op_check(&op, out->channel->handle.peer_bytes,
                                (uint32_t)out->channel->handle.peer);
    case CHORALE_COMMAND_MISMATCH:
        return fail(CHORALE_ERR_MISMATCH,
                    "rank %d sent a tile of a buffer with %" PRIu64
                    " bytes, and the receiver's has %" PRIu64 ", or other workers",
                    out->channel->handle.peer, command.operand, command.offset);
    default:
        return add(out, op);
    }
}
