#include "collectives/comm/group.h"

#include <chorale/front.h>
#include <stdlib.h>
#include <string.h>

#include "collectives/comm/request.h"
#include "lib/trace.h"

#define FEW_COMMS 8

struct group {
    uint32_t depth;

    /* Sorted by serial, so that ranks launch in one order whatever order they called in. */
    size_t count, capacity;
    chorale_comm **many; /* once `few` is too small */
    chorale_comm *few[FEW_COMMS];

    chorale_comm *creations;
};

/* Finding a thread's own variable takes a call, which the compiler would repeat at every use. */
static struct group *this_threads_group(void)
{
    static _Thread_local struct group group;
    struct group *volatile address = &group;
    return address;
}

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

/* The second kernel would never start, because the first waits for it. */
static chorale_status check_stream(struct group *group, const chorale_comm *comm,
                                   chorale_stream stream)
{
    for (size_t i = 0; i < group->count && !comm->executor->blocks; i++) {
        const chorale_comm *other = members(group)[i];
        if (other != comm && other->serial == comm->serial &&
            other->ctx.device.ordinal == comm->ctx.device.ordinal &&
            pending_ops_uses_stream(&other->pending_ops, stream))
            return fail(CHORALE_ERR_USAGE,
                        "rank %u and rank %u of one communicator cannot share a stream",
                        other->ctx.job.rank, comm->ctx.job.rank);
    }
    return CHORALE_OK;
}

/* A call that is lost would leave this rank out of step, so a lack of memory fails the job. */
static chorale_status stick(chorale_comm *comm, chorale_status status)
{
    return status == CHORALE_ERR_SYSTEM ? job_fail(&comm->ctx.job, status) : status;
}

static chorale_status enlist(struct group *group, chorale_comm *comm)
{
    chorale_status status = fault_report(&comm->ctx.job.fault);
    if (status != CHORALE_OK || comm->group == group)
        return status;
    if (comm->group)
        return fail(CHORALE_ERR_USAGE, "another thread is using this communicator");
    status = stick(comm, make_room(group));
    if (status != CHORALE_OK)
        return status;
    chorale_comm **comms = members(group);
    size_t place = group->count++;
    for (; place && comms[place - 1]->serial > comm->serial; place--)
        comms[place] = comms[place - 1];
    comms[place] = comm;
    comm->group = group;
    comm_ref(comm);
    return CHORALE_OK;
}

/* Of two failures the later one counts, because chorale_last_error() describes that one. */
static chorale_status later(chorale_status first, chorale_status second)
{
    return second == CHORALE_OK ? first : second;
}

static chorale_status submit(chorale_comm *comm, struct batch *batch)
{
    chorale_status status = fault_report(&comm->ctx.job.fault);
    return status == CHORALE_OK ? comm->executor->submit(comm->executor_state, batch) : status;
}

/* Launches all but the last collective of some ranks of one communicator, in turns. One rank's
 * launches could otherwise fill its stream, and block before the ranks that it waits for begin. */
static void launch_in_turns(chorale_comm **comms, size_t count)
{
    for (bool any = count > 1; any;) {
        any = false;
        for (size_t i = 0; i < count; i++) {
            struct batch *rest = &comms[i]->pending_ops.batch;
            if (rest->call_count <= 1)
                continue;
            submit(comms[i], &(struct batch){.calls = rest->calls++,
                                             .call_count = 1,
                                             .streams = rest->streams,
                                             .stream_count = rest->stream_count});
            rest->call_count--; /* a failure sticks, and shows with the rest */
            any = true;
        }
    }
}

static size_t count_fellows(chorale_comm *const *comms, size_t count)
{
    size_t fellows = 1;
    while (fellows < count && comms[fellows]->serial == comms[0]->serial)
        fellows++;
    return fellows;
}

/* Work goes to a communicator's runner if the caller will not wait, or if that has earlier work.
 * One communicator's failure does not keep the others from running: their peers are waiting. */
static chorale_status run_all(chorale_comm **comms, size_t count, bool waits,
                              chorale_request *request)
{
    chorale_status status = CHORALE_OK;
    size_t blocking = 0;
    for (size_t i = 0; i < count; i++) {
        chorale_comm *comm = comms[i];
        bool blocks = comm->executor->blocks;
        if (blocks && (!waits || runner_is_busy(&comm->runner))) {
            status = later(status, runner_post(&comm->runner, &comm->pending_ops, request));
            continue;
        }
        if (!blocks)
            launch_in_turns(comms + i, count_fellows(comms + i, count - i));
        chorale_status submitted = submit(comm, &comm->pending_ops.batch);
        status = later(status, submitted);
        if (submitted == CHORALE_OK && blocks) {
            comms[i] = comms[blocking];
            comms[blocking++] = comm;
        }
    }
    return later(status, comms_wait(comms, blocking));
}

static chorale_status await_creations(struct group *group, chorale_status status)
{
    while (group->creations) {
        chorale_comm *comm = group->creations;
        group->creations = comm->init_task.next_in_group;
        status = later(status, comm_await_creation(comm));
        status = later(status, comm_unref(comm));
    }
    return status;
}

/* `status` is how its calls have fared. */
static chorale_status disband(struct group *group, chorale_status status)
{
    chorale_comm **comms = members(group);
    for (size_t i = 0; i < group->count; i++) {
        pending_ops_clear(&comms[i]->pending_ops);
        comms[i]->group = NULL;
        status = later(status, comm_unref(comms[i]));
    }
    group->count = 0;
    if (group->many)
        free(group->many);
    group->many = NULL;
    return await_creations(group, status);
}

/* Without a `request`, it waits. */
static chorale_status finish(struct group *group, chorale_request *request)
{
    chorale_comm **comms = members(group);
    chorale_status status = CHORALE_OK;
    for (size_t i = 0; i < group->count; i++) {
        chorale_comm *comm = comms[i];
        status =
            later(status, stick(comm, pending_ops_make_batch(&comm->pending_ops, &comm->ctx.job)));
    }
    chorale_request own;
    request_init(&own);
    status = later(status, run_all(comms, group->count, !request, request ? request : &own));
    return disband(group, later(status, request_await(&own)));
}

/* `noted` is how the call just made has fared. */
static chorale_status finish_unless_open(struct group *group, chorale_status noted)
{
    return group->depth ? noted : later(noted, finish(group, NULL));
}

static void remember(struct job *job, struct chorale_signature call)
{
    call_log_write(&job->call_log, job->calls_made++, call);
}

/* Returns the refusal with its message, whatever has come of using up the call's place. */
static chorale_status finish_refusal(struct group *group, chorale_status refusal,
                                     const char *message)
{
    finish_unless_open(group, refusal);
    return fail(refusal, "%s", message);
}

static chorale_status note_call(chorale_comm *comm, const struct call *call, bool has_stream)
{
    chorale_status status =
        has_stream ? pending_ops_add_stream(&comm->pending_ops, call->stream) : CHORALE_OK;
    if (status == CHORALE_OK)
        status = pending_ops_add_call(&comm->pending_ops, call);
    if (status == CHORALE_OK)
        remember(&comm->ctx.job, signature_of_call(call));
    return stick(comm, status);
}

chorale_status group_refuse_call(chorale_comm *comm, chorale_stream stream, chorale_status refusal)
{
    char message[MESSAGE_BYTES] = "";
    text_append(message, sizeof message, "%s", chorale_last_error());
    struct group *group = this_threads_group();
    if (enlist(group, comm) == CHORALE_OK)
        note_call(comm, &(struct call){.stream = stream, .is_refused = true},
                  check_stream(group, comm, stream) == CHORALE_OK);
    return finish_refusal(group, refusal, message);
}

static chorale_status note_transfer(chorale_comm *comm, const struct transfer_call *call,
                                    bool has_stream)
{
    chorale_status status =
        has_stream ? pending_ops_add_stream(&comm->pending_ops, call->stream) : CHORALE_OK;
    if (status == CHORALE_OK)
        status = pending_ops_add_transfer(&comm->pending_ops, call);
    return stick(comm, status);
}

chorale_status group_refuse_transfer(chorale_comm *comm, struct transfer_call call,
                                     chorale_status refusal)
{
    char message[MESSAGE_BYTES] = "";
    text_append(message, sizeof message, "%s", chorale_last_error());
    struct group *group = this_threads_group();
    call.is_refused = true;
    if (enlist(group, comm) == CHORALE_OK)
        note_transfer(comm, &call, check_stream(group, comm, call.stream) == CHORALE_OK);
    return finish_refusal(group, refusal, message);
}

chorale_status group_add_call(chorale_comm *comm, const struct call *call)
{
    struct group *group = this_threads_group();
    chorale_status status = check_stream(group, comm, call->stream);
    if (status != CHORALE_OK) {
        free(call->extents);
        return group_refuse_call(comm, call->stream, status);
    }
    status = enlist(group, comm);
    if (status == CHORALE_OK)

        status = note_call(comm, call, true);
    if (status != CHORALE_OK)
        free(call->extents);
    return finish_unless_open(group, status);
}

chorale_status group_add_transfer(chorale_comm *comm, const struct transfer_call *call)
{
    struct group *group = this_threads_group();
    chorale_status status = check_stream(group, comm, call->stream);
    if (status != CHORALE_OK)
        return group_refuse_transfer(comm, *call, status);
    status = enlist(group, comm);
    if (status == CHORALE_OK)
        status = note_transfer(comm, call, true);
    struct chorale_signature signature =
        signature_directed(signature_of_transfer(call->bytes), call->sends);
    signature.tag |= (uint64_t)call->peer << TAG_ROOT_SHIFT;
    if (status == CHORALE_OK)
        remember(&comm->ctx.job, signature);
    return finish_unless_open(group, status);
}

bool group_is_open(void)
{
    return this_threads_group()->depth;
}

void group_add_creation(chorale_comm *comm)
{
    comm_ref(comm);
    struct group *group = this_threads_group();
    comm->init_task.next_in_group = group->creations;
    group->creations = comm;
}

chorale_status chorale_group_begin(void)
{
    this_threads_group()->depth++;
    return CHORALE_OK;
}

chorale_status chorale_group_end(void)
{
    struct group *group = this_threads_group();
    if (!group->depth)
        return fail(CHORALE_ERR_USAGE, "chorale_group_end: there was no chorale_group_begin");
    group->depth--;
    trace_begin(__func__);
    chorale_status status = finish_unless_open(group, CHORALE_OK);
    trace_end();
    return status;
}

static chorale_status drop(const char *function, bool uses_places)
{
    struct group *group = this_threads_group();
    if (!group->depth)
        return fail(CHORALE_ERR_USAGE, "%s: there was no chorale_group_begin", function);
    if (--group->depth)
        return CHORALE_OK;
    for (chorale_comm *comm = group->creations; comm; comm = comm->init_task.next_in_group)
        init_task_cancel(comm);
    for (size_t i = 0; uses_places && i < group->count; i++)
        pending_ops_refuse_all(&members(group)[i]->pending_ops);
    /* A communicator keeps its own failure. */
    if (uses_places)
        finish(group, NULL);
    else
        disband(group, CHORALE_OK);
    return CHORALE_OK;
}

chorale_status chorale_group_discard(void)
{
    return drop(__func__, false);
}

chorale_status chorale_group_refuse(void)
{
    return drop(__func__, true);
}

chorale_status chorale_group_end_request(chorale_request **request)
{
    if (!request)
        return refuse_null(__func__, "request");
    *request = NULL;
    struct group *group = this_threads_group();
    if (group->depth != 1)
        return fail(CHORALE_ERR_USAGE, "%s: %s", __func__,
                    group->depth ? "only the outermost group can end as a request"
                                 : "there was no chorale_group_begin");
    group->depth = 0;
    *request = malloc(sizeof **request);
    if (!*request)
        return finish(group, NULL); /* which leaves nothing to wait for */
    request_init(*request);
    request_note(*request, finish(group, *request));
    return CHORALE_OK;
}
