#include "collectives/api/split.h"

#include <chorale/front.h>

#include "collectives/comm/init_task.h"
#include "collectives/comm/lifetime.h"

/* Holds the parent, whatever it returns. The split takes its place in the order here, in the
 * caller's thread, so that splits which overlap match in the order of their calls. */
static chorale_status begin(chorale_comm *parent, int color, int key, struct init_task *task)
{
    init_task_hold_parent(task, parent);
    chorale_status status = comm_await_start(parent);
    bool is_revoked = parent->is_revoked;
    if (status == CHORALE_OK && !is_revoked)
        status = fault_report(&parent->ctx.job.fault);
    if (status == CHORALE_OK)
        task->split = split_make(&parent->ctx.job, is_revoked, color, key);
    return status;
}

/* Takes this rank's place in a split, to send the others chorale_last_error(). */
static chorale_status refuse(chorale_comm *parent, chorale_status status)
{
    char reason[MESSAGE_BYTES] = "";
    text_append(reason, sizeof reason, "%s", chorale_last_error());
    struct init_task task = {0};
    if (begin(parent, 0, 0, &task) == CHORALE_OK)
        return init_task_refuse(&task, fail(status, "%s", reason));
    init_task_release_parent(&task);
    return fail(status, "%s", reason);
}

chorale_status comm_split(chorale_comm *parent, int color, int key, const chorale_config *config,
                          size_t put_bench_bytes, chorale_comm **comm)
{
    struct init_task task = {.put_bench_bytes = put_bench_bytes};
    chorale_status status = begin(parent, color, key, &task);
    if (status != CHORALE_OK) {
        init_task_release_parent(&task);
        return status;
    }
    status = comm_options_inherit("chorale_comm_split", parent, config, &task.options);
    return status == CHORALE_OK ? init_task_start(&task, comm) : init_task_refuse(&task, status);
}

chorale_status chorale_comm_split(chorale_comm *parent, int color, int key,
                                  const chorale_config *config, chorale_comm **comm)
{
    if (comm)
        *comm = NULL;
    if (!parent)
        return refuse_null(__func__, "parent");
    if (!comm)
        return refuse(parent, refuse_null(__func__, "comm"));
    if (color < CHORALE_SPLIT_NONE)
        return refuse(parent, fail(CHORALE_ERR_ARGUMENT,
                                   "%s: color is %d, but must be 0 or more, or CHORALE_SPLIT_NONE",
                                   __func__, color));
    return comm_split(parent, color, key, config, 0, comm);
}

chorale_status chorale_comm_decline_split(chorale_comm *parent, const char *reason)
{
    chorale_status status = fail(CHORALE_ERR_ARGUMENT, "%s", reason ? reason : "a bad argument");
    return parent ? refuse(parent, status) : status;
}
