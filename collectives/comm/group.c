#include "collectives/comm/group.h"

#include <stdlib.h>
#include <string.h>

#define FEW_COMMS 8

struct group {
    uint32_t depth;

    /* Sorted by serial, so that ranks launch in one order whatever order they called in. */
    size_t count, capacity;
    chorale_comm **many; /* once `few` is too small */
    chorale_comm *few[FEW_COMMS];
};

static _Thread_local struct group open_group;

static chorale_comm **members(struct group *group)
{
    return group->many ? group->many : group->few;
}

static chorale_status make_room(struct group *group)
{
    if (group->count < (group->many ? group->capacity : FEW_COMMS))
        return CHORALE_OK;
    chorale_comm **many = calloc(2 * group->count, sizeof *many);
    if (!many)
        return fail_memory("the group's communicators");
    memcpy(many, members(group), group->count * sizeof *many);
    free(group->many);
    group->many = many;
    group->capacity = 2 * group->count;
    return CHORALE_OK;
}

static chorale_status enlist(struct group *group, chorale_comm *comm)
{
    chorale_status status = fault_report(&comm->shop.job.fault);
    if (status != CHORALE_OK || comm->group == group)
        return status;
    if (comm->group)
        return fail(CHORALE_ERR_USAGE, "another thread is using this communicator");
    status = make_room(group);
    if (status != CHORALE_OK)
        return status;
    chorale_comm **comms = members(group);
    size_t place = group->count++;
    for (; place && comms[place - 1]->serial > comm->serial; place--)
        comms[place] = comms[place - 1];
    comms[place] = comm;
    comm->group = group;
    comm_hold(comm);
    return CHORALE_OK;
}

/* Of two failures the later one counts, because chorale_last_error() describes that one. */
static chorale_status later(chorale_status first, chorale_status second)
{
    return second == CHORALE_OK ? first : second;
}

static chorale_status submit(chorale_comm *comm)
{
    struct batch batch = agenda_batch(&comm->agenda);
    chorale_status status = fault_report(&comm->shop.job.fault);
    return status == CHORALE_OK ? comm->executor->submit(comm->executor_state, &batch) : status;
}

/* One communicator's failure does not keep the others from running: their peers are waiting. */
static chorale_status run_all(chorale_comm **comms, size_t count)
{
    chorale_status status = CHORALE_OK;
    size_t blocking = 0;
    for (size_t i = 0; i < count; i++) {
        chorale_comm *comm = comms[i];
        chorale_status submitted = submit(comm);
        if (submitted != CHORALE_OK) {
            status = submitted;
        } else if (comm->executor->blocks) {
            comms[i] = comms[blocking];
            comms[blocking++] = comm;
        }
    }
    return later(status, comms_wait(comms, blocking));
}

static chorale_status finish(struct group *group)
{
    chorale_comm **comms = members(group);
    chorale_status status = CHORALE_OK;
    for (size_t i = 0; i < group->count; i++)
        if (comms[i]->agenda.transfer_count)
            status = later(status, agenda_match_own(&comms[i]->agenda, comms[i]->shop.job.rank));
    status = later(status, run_all(comms, group->count));
    for (size_t i = 0; i < group->count; i++) {
        agenda_clear(&comms[i]->agenda);
        comms[i]->group = NULL;
        status = later(status, comm_drop(comms[i]));
    }
    group->count = 0;
    if (group->many)
        free(group->many);
    group->many = NULL;
    return status;
}

/* `noted` is how the call just made has fared. */
static chorale_status finish_unless_open(struct group *group, chorale_status noted)
{
    return group->depth ? noted : later(noted, finish(group));
}

chorale_status group_add_call(chorale_comm *comm, const struct call *call)
{
    struct group *group = &open_group;
    chorale_status status = enlist(group, comm);
    if (status == CHORALE_OK)
        status = agenda_add_call(&comm->agenda, call);
    if (status != CHORALE_OK)
        free(call->extents);
    return finish_unless_open(group, status);
}

chorale_status group_add_transfer(chorale_comm *comm, const struct transfer_call *call)
{
    struct group *group = &open_group;
    chorale_status status = enlist(group, comm);
    if (status == CHORALE_OK)
        status = agenda_add_transfer(&comm->agenda, call);
    return finish_unless_open(group, status);
}

chorale_status chorale_group_begin(void)
{
    open_group.depth++;
    return CHORALE_OK;
}

chorale_status chorale_group_end(void)
{
    struct group *group = &open_group;
    if (!group->depth)
        return fail(CHORALE_ERR_USAGE, "chorale_group_end: there was no chorale_group_begin");
    group->depth--;
    return finish_unless_open(group, CHORALE_OK);
}
