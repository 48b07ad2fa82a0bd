#include "transports/channel/channel.h"

#include <inttypes.h>
#include <stdlib.h>

chorale_status tasks_add(struct tasks *tasks, struct task task)
{
    struct task *copy = malloc(sizeof *copy);
    if (!copy)
        return fail_memory("the work of a channel");
    *copy = task;
    tasks_push(tasks, copy);
    return CHORALE_OK;
}

void tasks_free(struct tasks *tasks)
{
    while (tasks->first)
        free(tasks_pop(tasks));
}

chorale_status task_check(const struct task *task, size_t bytes, uint32_t owner)
{
    bool is_signal = task->kind == CHORALE_COMMAND_SIGNAL;
    uint64_t span = is_signal ? sizeof task->value : task->bytes;
    if (is_signal && task->offset % span)
        return fail(CHORALE_ERR_ARGUMENT,
                    "offset is %" PRIu64 ", but a semaphore's must be a multiple of 8",
                    task->offset);
    if (!range_holds(0, bytes, task->offset, span))
        return fail(CHORALE_ERR_ARGUMENT,
                    "%" PRIu64 " bytes at offset %" PRIu64
                    " lie outside the %zu that rank %u has on the channel",
                    span, task->offset, bytes, owner);
    return CHORALE_OK;
}
