/* A split is a meeting of the parent's ranks, in two rounds: all tell their color and key, and then
 * the first rank of each color tells an invitation. The usual start-up follows. */
#include <stdlib.h>

#include "bootstrap/control/subgroup.h"
#include "collectives/comm/comm.h"

struct choice {
    int color, key;
};

/* Fills in the rank and the size, and returns the parent's rank that comes first in this color. */
static uint32_t count_fellows(const struct choice *choices, const struct job *parent,
                              struct seat *seat)
{
    struct choice own = choices[parent->rank];
    uint32_t first = UINT32_MAX;
    seat->rank = seat->size = 0;
    for (uint32_t rank = 0; rank < parent->size; rank++) {
        if (choices[rank].color != own.color)
            continue;
        seat->size++;
        seat->rank +=
            choices[rank].key < own.key || (choices[rank].key == own.key && rank < parent->rank);
        if (first == UINT32_MAX || choices[rank].key < choices[first].key)
            first = rank;
    }
    return first;
}

static chorale_status hold_rounds(struct init_task *init_task, struct rendezvous *rendezvous,
                                  struct choice *choices)
{
    const struct job *parent = &init_task->parent->ctx.job;
    struct choice choice = {init_task->color, init_task->key};
    chorale_status status = rendezvous_allgather(rendezvous, &choice, sizeof choice, choices);
    if (status != CHORALE_OK)
        return status;
    uint32_t first = count_fellows(choices, parent, &init_task->seat);
    bool joins = choice.color != CHORALE_SPLIT_NONE;
    return rendezvous_hand_over(rendezvous, &parent->settings, joins && first == parent->rank,
                                first, joins ? &init_task->seat.unique_id : NULL);
}

/* A rank leaves only after its own splits, so one that has left will not come. */
static chorale_status watch_for_leaver(void *context)
{
    const struct job *parent = context;
    uint32_t leaver = parent->leaver;
    if (!leaver)
        return CHORALE_OK;
    return fail(CHORALE_ERR_PEER,
                "%s has destroyed its communicator or exited, but %s is waiting for it in a split",
                job_name(parent, leaver - 1).text, job_name(parent, parent->rank).text);
}

static chorale_status find_seat(struct init_task *init_task)
{
    struct job *parent = &init_task->parent->ctx.job;
    struct rendezvous rendezvous = {
        .size = parent->size,
        .watch = watch_for_leaver,
        .watch_context = parent,
        .timeout_ns = init_task->comm_options.settings.timeout_ns,
        .cancel_fds = {init_task->cancel_fd, init_task->parents_fault_fd}};
    struct choice *choices = calloc(parent->size, sizeof *choices);
    chorale_status status = rendezvous_join(&init_task->seat.unique_id, parent->rank, &rendezvous);
    if (status == CHORALE_OK)
        status = choices ? hold_rounds(init_task, &rendezvous, choices) : fail_memory("the split");
    if (status != CHORALE_OK && init_task->parents_fault_fd >= 0 &&
        fault_status(&parent->fault) != CHORALE_OK)
        status = fault_report(&parent->fault);
    if (status != CHORALE_OK)
        status = rendezvous_quit(&rendezvous, status);
    free(choices);
    init_task_release_parent(init_task);
    return status;
}

/* Holds the parent, whatever it returns. */
static chorale_status await_parent(chorale_comm *parent, struct init_task *plan)
{
    plan->parent = parent;
    plan->parents_fault_fd = -1;
    comm_ref(parent);
    parent->splits++;
    chorale_status status = comm_await_start(parent);
    if (status != CHORALE_OK)
        return status;
    const struct job *job = &parent->ctx.job;
    plan->seat = (struct seat){.rank = job->rank, .size = job->size};
    if (parent->is_revoked)
        return CHORALE_OK;
    plan->parents_fault_fd = job->fault.event_fd;
    return fault_report(&job->fault);
}

/* In the caller's thread, so that splits which overlap get their meetings in the calls' order. */
static chorale_status get_unique_id(struct init_task *plan)
{
    const struct job *job = &plan->parent->ctx.job;
    return subgroup_ask(job, 0, (struct subgroup_kind){.expected_ranks = job->size},
                        job->settings.timeout_ns, plan->parents_fault_fd, &plan->seat.unique_id);
}

chorale_status comm_decline_split(chorale_comm *parent, chorale_status status)
{
    char reason[MESSAGE_BYTES] = "";
    text_append(reason, sizeof reason, "%s", chorale_last_error());
    struct init_task plan = {0};
    if (await_parent(parent, &plan) != CHORALE_OK || get_unique_id(&plan) != CHORALE_OK) {
        init_task_release_parent(&plan);
        return fail(status, "%s", reason);
    }
    plan.comm_options = parent->init_task.comm_options;
    return init_task_decline(&plan, fail(status, "%s", reason));
}

chorale_status comm_split(chorale_comm *parent, int color, int key, const chorale_config *config,
                          size_t put_bench_bytes, chorale_comm **comm)
{
    struct init_task plan = {
        .put_bench_bytes = put_bench_bytes, .find_seat = find_seat, .color = color, .key = key};
    chorale_status status = await_parent(parent, &plan);
    if (status == CHORALE_OK &&
        (status = comm_options_inherit("chorale_comm_split", parent, config, &plan.comm_options)))
        status = comm_decline_split(parent, status);
    if (status == CHORALE_OK && (status = get_unique_id(&plan)))
        status = job_fail(&parent->ctx.job, status);
    if (status == CHORALE_OK)
        return init_task_start(&plan, comm);
    init_task_release_parent(&plan);
    return status;
}

chorale_status chorale_comm_split(chorale_comm *parent, int color, int key,
                                  const chorale_config *config, chorale_comm **comm)
{
    if (comm)
        *comm = NULL;
    if (!parent)
        return refuse_null(__func__, "parent");
    if (!comm)
        return comm_decline_split(parent, refuse_null(__func__, "comm"));
    if (color < CHORALE_SPLIT_NONE)
        return comm_decline_split(
            parent,
            fail(CHORALE_ERR_ARGUMENT,
                 "%s: color is %d, but must be 0 or more, or CHORALE_SPLIT_NONE", __func__, color));
    return comm_split(parent, color, key, config, 0, comm);
}
