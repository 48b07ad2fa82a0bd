/* The entry points for shrinking and recovery. Every survivor knows who the others are, so it needs
 * only an id, which the lowest of them hands out. The usual start-up follows. */
#include <chorale/front.h>
#include <stdlib.h>

#include "bootstrap/control/liveness.h"
#include "collectives/api/checks.h"
#include "collectives/comm/group.h"
#include "collectives/comm/init_task.h"

/* A recovery gives up when so many shrinks have failed, or timed out, with no further rank lost. */
#define MAX_FAILURES 10
#define MAX_TIMEOUTS 3

static chorale_status read_vcounts(const char *function, chorale_comm *parent, const int *excluded,
                                   int count, struct shrink **shrink)
{
    struct job *job = &parent->ctx.job;
    if (count < 0)
        return fail(CHORALE_ERR_ARGUMENT, "%s: count is %d", function, count);
    if (count && !excluded)
        return refuse_null(function, "excluded");
    chorale_status status = CHORALE_OK;
    for (int i = 0; i < count && status == CHORALE_OK; i++)
        status = comm_check_rank(function, parent, "an excluded rank", excluded[i]);
    if (status == CHORALE_OK)
        status = shrink_make(job, excluded, count, shrink);
    if (status == CHORALE_OK && (*shrink)->is_excluded[job->rank])
        return fail(CHORALE_ERR_ARGUMENT, "%s: rank %u excludes itself", function, job->rank);
    return status;
}

/* The caller holds the parent. */
static chorale_status prepare_shrink(const int *excluded, int count, const chorale_config *config,
                                     bool has_output, struct init_task *task)
{
    static const char function[] = "chorale_comm_shrink";
    chorale_comm *parent = task->parent;
    struct job *job = &parent->ctx.job;
    chorale_status status = read_vcounts(function, parent, excluded, count, &task->shrink);
    if (status == CHORALE_OK)
        status = has_output ? comm_options_inherit(function, parent, config, &task->options)
                            : refuse_null(function, "comm");
    if (status != CHORALE_OK) {
        shrinks_note_refusal(job, task->shrink);
        return status;
    }
    if (fault_status(&job->fault) != CHORALE_OK)
        comm_revoke(parent); /* which lets its streams go on */
    task->rank = task->shrink->rank;
    task->size = task->shrink->size;
    status = shrink_begin(task->shrink, &task->id);
    return status == CHORALE_OK ? status : shrink_end(task->shrink, NULL, status);
}

chorale_status chorale_comm_shrink(chorale_comm *parent, const int *excluded, int count,
                                   const chorale_config *config, chorale_comm **comm)
{
    if (comm)
        *comm = NULL;
    if (!parent)
        return refuse_null(__func__, "parent");
    struct init_task task = {0};
    init_task_hold_parent(&task, parent);
    chorale_status status = comm_await_start(parent);
    if (status == CHORALE_OK)
        status = prepare_shrink(excluded, count, config, comm, &task);
    if (status == CHORALE_OK)
        return init_task_start(&task, comm);
    init_task_release_parent(&task);
    return status;
}

chorale_status chorale_comm_lost_ranks(chorale_comm *comm, int *ranks, int *count)
{
    if (count)
        *count = 0;
    if (comm && (!ranks || !count))
        return refuse_null(__func__, ranks ? "count" : "ranks");
    chorale_status status = comm_check(__func__, comm);
    if (status != CHORALE_OK)
        return status;
    comm_ref(comm);
    status = liveness_find_lost(&comm->ctx.job, ranks, count);
    comm_unref(comm);
    return status;
}

static chorale_status shrink_until_done(chorale_comm *failed, const chorale_config *config,
                                        int *lost, chorale_comm **comm)
{
    for (int max_lost = 0, failures = 0, timeouts = 0, count;;) {
        chorale_status status = chorale_comm_lost_ranks(failed, lost, &count);
        if (status != CHORALE_OK)
            return status;
        if (count > max_lost) {
            max_lost = count;
            failures = timeouts = 0;
        }
        status = chorale_comm_shrink(failed, lost, count, config, comm);
        if (*comm && (status = comm_await_start(*comm)) != CHORALE_OK) { /* it was nonblocking */
            chorale_comm_abort(*comm);
            *comm = NULL;
        }
        timeouts += status == CHORALE_ERR_TIMEOUT;
        bool may_pass = status == CHORALE_ERR_PEER || status == CHORALE_ERR_MISMATCH ||
                        status == CHORALE_ERR_TIMEOUT;
        if (!may_pass || ++failures == MAX_FAILURES || timeouts == MAX_TIMEOUTS)
            return status;
    }
}

static chorale_status recover(chorale_comm *failed, const chorale_config *config,
                              chorale_comm **comm)
{
    static const char function[] = "chorale_comm_recover";
    chorale_status status = comm ? comm_await_start(failed) : refuse_null(function, "comm");
    if (status == CHORALE_OK)
        status = comm_options_inherit(function, failed, config, &(struct comm_options){0});
    if (status != CHORALE_OK)
        return status;
    chorale_comm_revoke(failed); /* in case it had not failed, and the others are in calls */
    int *lost = calloc(failed->ctx.job.size, sizeof *lost);
    status = lost ? shrink_until_done(failed, config, lost, comm) : fail_memory("the lost ranks");
    free(lost);
    return status;
}

chorale_status chorale_comm_recover(chorale_comm *failed, const chorale_config *config,
                                    chorale_comm **comm)
{
    if (comm)
        *comm = NULL;
    if (!failed)
        return refuse_null(__func__, "failed");
    if (group_is_open())
        return fail(CHORALE_ERR_USAGE, "%s: it cannot be part of a group", __func__);
    chorale_status status = recover(failed, config, comm);
    char reason[MESSAGE_BYTES] = "";
    text_append(reason, sizeof reason, "%s", chorale_last_error());
    chorale_comm_abort(failed);
    return status == CHORALE_OK ? status : fail(status, "%s", reason);
}

chorale_status chorale_comm_decline_shrink(chorale_comm *parent, const char *reason)
{
    bool is_built = parent && comm_await_start(parent) == CHORALE_OK;
    chorale_status status = fail(CHORALE_ERR_ARGUMENT, "%s", reason ? reason : "a bad argument");
    if (is_built)
        shrinks_note_refusal(&parent->ctx.job, NULL);
    return status;
}
