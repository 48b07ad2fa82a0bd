#include <stdlib.h>
#include <sys/eventfd.h>

#include "collectives/comm/group.h"
#include "collectives/cpu/executor.h"
#include "collectives/gpu/copy_engine/executor.h"
#include "collectives/gpu/kernel/executor.h"
#include "lib/backoff.h"
#include "lib/device/open.h"
#include "lib/log.h"
#include "transports/setup/select.h"

static const struct executor_ops *executor_for(const struct exec_context *ctx)
{
#ifdef CHORALE_WITH_CUDA
    if (device_is_gpu(&ctx->device))
        return ctx->links.flag_links ? &stream_executor : &kernel_executor;
#endif
    (void)ctx;
    return &cpu_executor;
}

static chorale_status open_links(chorale_comm *comm, const struct comm_options *comm_options)
{
    struct exec_context *ctx = &comm->ctx;
    size_t put_bench_bytes = comm->init_task.put_bench_bytes;
    struct link_needs needs = inbox_link_needs(&ctx->layout);
    if (put_bench_bytes)
        put_bench_add_needs(put_bench_bytes, &needs);
    chorale_status status = links_open(&ctx->job, &ctx->device, comm_options->transports,
                                       &comm_options->carrier_ref, needs, &ctx->links);
    return status == CHORALE_OK && put_bench_bytes
               ? put_bench_open(&ctx->links, put_bench_bytes, &comm->put_bench)
               : status;
}

static chorale_status build(chorale_comm *comm, const struct comm_options *comm_options)
{
    struct exec_context *ctx = &comm->ctx;
    struct job *job = &ctx->job;
    const struct inbox_layout *layout = &ctx->layout;
    struct shrink *shrink = comm->init_task.shrink;
    job->rendezvous.watch = shrink ? shrink_watch : NULL;
    job->rendezvous.watch_context = shrink;
    if (shrink)
        job->rendezvous.later_timeout_ns =
            shrink_later_timeout_ns(shrink, job->settings.timeout_ns);

    chorale_status status = job_start(job, comm_options->name, shrink ? shrink->shrink_hash : 0);
    if (status == CHORALE_OK && shrink)
        shrink_note_arrival_of_all(shrink);
    if (status == CHORALE_OK)
        status = device_open(comm_options->device, (int)job->topology.node_rank_of[job->rank],
                             &ctx->device);
    if (status != CHORALE_OK)
        return status;
    comm->executor = executor_for(ctx);
    if (comm->executor->free_deferred)
        comm->executor->free_deferred(&ctx->device);
    status = inbox_layout_agree(job, &ctx->device, comm_options->transports, &ctx->layout);
    if (status == CHORALE_OK)
        status = open_links(comm, comm_options);
    if (status == CHORALE_OK)
        status = rank_table_build(&job->topology, job->rank, &ctx->planner.rank_table);
    if (status == CHORALE_OK)
        status = link_table_open(&ctx->planner.rank_table, &ctx->links, layout, &ctx->link_table);
    if (status != CHORALE_OK)
        return status;
    ctx->planner.one_shot_bytes = layout->one_shot_bytes;
    comm->executor = executor_for(ctx); /* the links may have changed the answer */
    status = comm->executor->open(ctx, &comm->executor_state);
    job->connect_timeout_ns = job->settings.timeout_ns;
    return status == CHORALE_OK ? rendezvous_finish(&job->rendezvous) : status;
}

static void log_start(const struct exec_context *ctx)
{
    const struct chorale_lane_set *lanes = &ctx->layout.lanes[LANES_UP];
    log_line(LOG_INFO,
             "%s: one of %u ranks on %u nodes, on %s; %u workers, lanes of %u slots of %u bytes, "
             "inboxes of %zu bytes",
             ctx->job.fault.label, ctx->job.size, ctx->job.topology.node_count, ctx->device.name,
             ctx->layout.workers, lanes->depth, lanes->slot_bytes, ctx->links.needs.box_bytes);
}

static chorale_status join(chorale_comm *comm)
{
    const struct init_task *init_task = &comm->init_task;
    const struct seat *seat = &init_task->seat;
    struct job *job = &comm->ctx.job;
    comm->serial = secret_fingerprint(&seat->unique_id.secret);
    chorale_status status = job_open(&seat->unique_id, seat->rank, seat->size,
                                     &init_task->comm_options.settings, init_task->cancel_fd, job);
    if (init_task->status != CHORALE_OK)
        status = fail(init_task->status, "%s", init_task->message);
    if (status == CHORALE_OK)
        status = build(comm, &init_task->comm_options);
    if (status == CHORALE_OK) {
        log_start(&comm->ctx);
        exit_list_add(comm);
    } else {
        status = rendezvous_quit(&job->rendezvous, status);
        comm_teardown(comm);
    }
    return init_task->shrink ? shrink_end(init_task->shrink, &job->rendezvous, status) : status;
}

static bool joins_none(const struct init_task *init_task)
{
    return init_task->find_seat && init_task->color == CHORALE_SPLIT_NONE;
}

static void create(chorale_comm *comm)
{
    struct init_task *init_task = &comm->init_task;
    chorale_status status = init_task->find_seat ? init_task->find_seat(init_task) : CHORALE_OK;
    if (status == CHORALE_OK && !joins_none(init_task))
        status = join(comm);
    init_task->status = status;
    *init_task->message = '\0';
    if (status != CHORALE_OK)
        text_append(init_task->message, sizeof init_task->message, "%s", chorale_last_error());
    if (!init_task->find_seat)
        init_task_release_parent(init_task);
    atomic_store_explicit(
        &comm->life, status == CHORALE_OK && !joins_none(init_task) ? LIFE_BUILT : LIFE_STILLBORN,
        memory_order_release);
}

/* Where the caller gets no handle, the thread has it. */
static void *run(void *argument)
{
    chorale_comm *comm = argument;
    bool has_handle = joins_none(&comm->init_task);
    create(comm);
    if (has_handle)
        comm_unref(comm);
    return NULL;
}

static chorale_status start_thread(chorale_comm *comm)
{
    struct init_task *init_task = &comm->init_task;
    init_task->cancel_fd = eventfd(0, EFD_CLOEXEC);
    if (init_task->cancel_fd < 0)
        return fail_errno("creating an event descriptor");
    chorale_status status = host_start_thread("chorale-create", run, comm, &init_task->thread);
    init_task->has_thread = status == CHORALE_OK;
    return status;
}

chorale_status comm_options_inherit(const char *function, const chorale_comm *parent,
                                    const chorale_config *config, struct comm_options *comm_options)
{
    int device = parent->ctx.device.ordinal;
    chorale_status status =
        comm_options_read(config, &parent->init_task.comm_options, comm_options);
    if (status == CHORALE_OK && comm_options->device != CHORALE_DEVICE_AUTO &&
        comm_options->device != device)
        return fail(CHORALE_ERR_ARGUMENT, "%s: config.device is %d, but the parent's device is %d",
                    function, comm_options->device, device);
    comm_options->device = device;
    /* It may be narrower than the setting. */
    memcpy(comm_options->settings.ifname, parent->ctx.job.settings.ifname,
           sizeof comm_options->settings.ifname);
    return status;
}

void init_task_release_parent(const struct init_task *init_task)
{
    if (!init_task->parent)
        return;
    init_task->parent->splits--;
    comm_unref(init_task->parent);
}

chorale_status init_task_decline(const struct init_task *plan, chorale_status status)
{
    char reason[MESSAGE_BYTES] = "";
    text_append(reason, sizeof reason, "%s", chorale_last_error());
    struct rendezvous rendezvous = {.size = plan->seat.size,
                                    .timeout_ns = plan->comm_options.settings.timeout_ns,
                                    .cancel_fds = {-1, -1}};
    rendezvous_join(&plan->seat.unique_id, plan->seat.rank, &rendezvous);
    rendezvous_quit(&rendezvous, fail(status, "%s", reason));
    if (plan->shrink)
        shrink_end(plan->shrink, NULL, status);
    init_task_release_parent(plan);
    return fail(status, "%s", reason);
}

chorale_status init_task_start(const struct init_task *plan, chorale_comm **comm)
{
    chorale_comm *made = calloc(1, sizeof *made);
    if (!made)
        return init_task_decline(plan, fail_memory("a communicator"));
    made->fork_generation = fork_generation;
    struct init_task *init_task = &made->init_task;
    *init_task = *plan;
    init_task->cancel_fd = -1;
    if (init_task->comm_options.device == CHORALE_DEVICE_AUTO)
        init_task->comm_options.device = device_of_this_thread();
    runner_init(made, &made->runner);
    atomic_init(&made->references, 2); /* the handle's, and this function's */

    chorale_status status;
    if (plan->comm_options.nonblocking || group_is_open()) {
        status = start_thread(made);
        if (status != CHORALE_OK)
            init_task_decline(plan, status);
        if (status == CHORALE_OK && !plan->comm_options.nonblocking)
            group_add_creation(made);
    } else {
        create(made);
        status = comm_await_creation(made);
    }
    if (status == CHORALE_OK && !joins_none(plan))
        *comm = made;
    else if (!init_task->has_thread)
        atomic_fetch_sub(&made->references, 1);
    comm_unref(made);
    return status;
}

static void await_end(const chorale_comm *comm)
{
    for (struct backoff backoff = {0}; comm->life == LIFE_CREATING;)
        backoff_pause(&backoff);
}

/* An abort may free the communicator as soon as this returns, so it then must fail. */
chorale_status comm_await_creation(const chorale_comm *comm)
{
    chorale_comm *held = (chorale_comm *)comm;
    const struct init_task *init_task = &comm->init_task;
    if (comm_is_inherited(comm))
        return fail(CHORALE_ERR_USAGE, "a forked child cannot use its parent's communicator");
    comm_ref(held);
    await_end(comm);
    chorale_status status = init_task->status;
    if (status != CHORALE_OK)
        status = fail(status, "%s", init_task->message);
    else if (init_task->is_cancelled)
        status = fail(CHORALE_ERR_ABORTED, "the communicator was aborted as it was created");
    comm_unref(held);
    return status;
}

void init_task_cancel(chorale_comm *comm)
{
    if (comm->life != LIFE_CREATING)
        return;
    comm->init_task.is_cancelled = true;
    eventfd_write(comm->init_task.cancel_fd, 1);
    await_end(comm);
}

void init_task_join(struct init_task *init_task)
{
    if (init_task->has_thread && pthread_equal(init_task->thread, pthread_self()))
        pthread_detach(init_task->thread);
    else if (init_task->has_thread)
        pthread_join(init_task->thread, NULL);
}
