#include "collectives/api/split.h"

#include <chorale/front.h>
#include <stdlib.h>
#include <string.h>

#include "collectives/api/checks.h"
#include "collectives/api/init.h"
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

static chorale_status read_list(const char *function, const int *ranks, int count, uint64_t tag,
                                struct init_task *task)
{
    struct job *parent = &task->parent->ctx.job;
    if (!ranks)
        return refuse_null(function, "ranks");
    if (count < 1 || (uint32_t)count > parent->size)
        return fail(CHORALE_ERR_ARGUMENT, "%s: count is %d, but must be from 1 to %u", function,
                    count, parent->size);
    uint32_t *listed = task->split.listed = calloc((size_t)count, sizeof *listed);
    bool *is_listed = calloc(parent->size, sizeof *is_listed);
    struct allgather_place place = {.size = (uint32_t)count};
    chorale_status status = listed && is_listed ? CHORALE_OK : fail_memory("a list of ranks");
    for (uint32_t i = 0; i < place.size && status == CHORALE_OK; i++) {
        listed[i] = (uint32_t)ranks[i];
        place.rank = listed[i] == parent->rank ? i : place.rank;
        status = comm_check_rank(function, task->parent, "one of ranks", ranks[i]);
        if (status == CHORALE_OK && is_listed[listed[i]])
            status = fail(CHORALE_ERR_ARGUMENT, "%s: rank %d is listed twice", function, ranks[i]);
        if (status == CHORALE_OK)
            is_listed[listed[i]] = true;
    }
    if (status == CHORALE_OK && !is_listed[parent->rank])
        status = fail(CHORALE_ERR_ARGUMENT, "%s: ranks lacks this one, which is %u", function,
                      parent->rank);
    if (status == CHORALE_OK)
        task->split = split_make_listed(parent, listed, place, tag);
    free(is_listed);
    return status;
}

chorale_status chorale_comm_split_among(chorale_comm *parent, const int *ranks, int count,
                                        unsigned long long tag, const chorale_config *config,
                                        chorale_comm **comm)
{
    if (comm)
        *comm = NULL;
    if (!parent)
        return refuse_null(__func__, "parent");
    struct init_task task = {0};
    init_task_hold_parent(&task, parent);
    chorale_status status = comm_await_start(parent);
    if (status == CHORALE_OK)
        status = fault_report(&parent->ctx.job.fault);
    if (status == CHORALE_OK)
        status = read_list(__func__, ranks, count, tag, &task);
    if (status == CHORALE_OK)
        status = comm ? comm_options_inherit(__func__, parent, config, &task.options)
                      : refuse_null(__func__, "comm");
    return status == CHORALE_OK ? init_task_start(&task, comm) : init_task_refuse(&task, status);
}

chorale_status chorale_comm_decline_split(chorale_comm *parent, const char *reason)
{
    chorale_status status = fail(CHORALE_ERR_ARGUMENT, "%s", reason ? reason : "a bad argument");
    return parent ? refuse(parent, status) : status;
}

/* The parent may have narrowed its interfaces to its own host, and its carrier has no new ranks. */
static chorale_status read_grow(const chorale_id *id, int size, const chorale_config *config,
                                struct init_task *task)
{
    static const char function[] = "chorale_comm_grow";
    const chorale_comm *parent = task->parent;
    chorale_status of_id = id ? id_read(function, id, &task->id) : CHORALE_OK;
    if (of_id != CHORALE_OK)
        task->id = (struct unique_id){0};
    chorale_status status = comm_options_inherit(function, parent, config, &task->options);
    struct settings *settings = &task->options.settings;
    memcpy(settings->ifname, task->options.ifname, sizeof settings->ifname);
    task->options.carrier_ref = (struct carrier_ref){0};
    task->rank = parent->ctx.job.rank;
    task->size = (uint32_t)clamp_u64(size < 0 ? 0 : (uint64_t)size, parent->ctx.job.size + 1,
                                     CHORALE_MAX_RANKS);
    if ((int)task->size != size)
        return fail(CHORALE_ERR_ARGUMENT, "%s: size is %d, but must be from %u to %d", function,
                    size, parent->ctx.job.size + 1, CHORALE_MAX_RANKS);
    return status == CHORALE_OK ? of_id : status;
}

chorale_status chorale_comm_grow(chorale_comm *parent, const chorale_id *id, int size,
                                 const chorale_config *config, chorale_comm **comm)
{
    if (comm)
        *comm = NULL;
    if (!parent)
        return refuse_null(__func__, "parent");
    struct init_task task = {0};
    chorale_status status = begin(parent, 0, 0, &task);
    if (status != CHORALE_OK) { /* the new ranks must hear of it too */
        char reason[MESSAGE_BYTES] = "";
        text_append(reason, sizeof reason, "%s", chorale_last_error());
        if (parent->state == COMM_BUILT && !comm_is_inherited(parent))
            read_grow(id, size, config, &task);
        return init_task_refuse(&task, fail(status, "%s", reason));
    }
    task.grow = task.split;
    task.grow.what = "growing the communicator";
    task.split = (struct split){0};
    status = read_grow(id, size, config, &task);
    if (status == CHORALE_OK && !comm)
        status = refuse_null(__func__, "comm");
    return status == CHORALE_OK ? init_task_start(&task, comm) : init_task_refuse(&task, status);
}
