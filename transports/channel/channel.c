#include "transports/channel/channel.h"

#include <inttypes.h>
#include <stdlib.h>

chorale_status op_queue_add(struct op_queue *queue, struct channel_op op)
{
    struct channel_op *copy = malloc(sizeof *copy);
    if (!copy)
        return fail_memory("the work of a channel");
    *copy = op;
    STAILQ_INSERT_TAIL(queue, copy, in_queue);
    return CHORALE_OK;
}

void op_queue_clear(struct op_queue *queue)
{
    while (!STAILQ_EMPTY(queue))
        free(op_queue_pop(queue));
}

chorale_status channel_op_check(const struct channel_op *op, size_t bytes, uint32_t owner)
{
    bool is_signal = op->kind == CHORALE_COMMAND_SIGNAL;
    uint64_t span = is_signal ? sizeof op->value : op->bytes;
    if (is_signal && op->offset % span)
        return fail(CHORALE_ERR_ARGUMENT,
                    "offset is %" PRIu64 ", but a semaphore's must be a multiple of 8", op->offset);
    if (!range_holds(0, bytes, op->offset, span))
        return fail(CHORALE_ERR_ARGUMENT,
                    "%" PRIu64 " bytes at offset %" PRIu64
                    " lie outside the %zu that rank %u has on the channel",
                    span, op->offset, bytes, owner);
    return CHORALE_OK;
}
