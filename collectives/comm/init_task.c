#include <stdlib.h>
#include <sys/eventfd.h>

#include "collectives/comm/group.h"
#include "collectives/cpu/executor.h"
#include "collectives/gpu/copy_engine/executor.h"
#include "collectives/gpu/kernel/executor.h"
#include "lib/backoff.h"
#include "lib/log.h"

static const struct executor_ops *executor_for(const struct workshop *shop)
{
#ifdef CHORALE_WITH_CUDA
    if (device_is_gpu(&shop->device))
        return shop->links.bells ? &stream_executor : &kernel_executor;
#endif
    (void)shop;
    return &cpu_executor;
}

static chorale_status open_links(chorale_comm *comm, const struct wishes *wishes)
{
    struct workshop *shop = &comm->shop;
    size_t gauge_bytes = comm->creation.gauge_bytes;
    struct link_needs needs = layout_needs(&shop->layout);
    if (gauge_bytes)
        gauge_add_needs(gauge_bytes, &needs);
    chorale_status status = links_open(&shop->job, &shop->device, wishes->transports,
                                       &wishes->carriage, needs, &shop->links);
    return status == CHORALE_OK && gauge_bytes ? gauge_open(&shop->links, gauge_bytes, &comm->gauge)
                                               : status;
}

static chorale_status build(chorale_comm *comm, const struct wishes *wishes)
{
    struct workshop *shop = &comm->shop;
    struct job *job = &shop->job;
    const struct layout *layout = &shop->layout;
    struct shrink *shrink = comm->creation.shrink;
    job->meeting.watch = shrink ? shrink_watch : NULL;
    job->meeting.watch_context = shrink;
    if (shrink)
        job->meeting.later_timeout_ns = shrink_later_timeout_ns(shrink, job->settings.timeout_ns);

    chorale_status status = job_start(job, wishes->name, shrink ? shrink->lineage : 0);
    if (status == CHORALE_OK && shrink)
        shrink_note_arrival_of_all(shrink);
    if (status == CHORALE_OK)
        status = device_open(wishes->device, (int)job->topology.place_of[job->rank], &shop->device);
    if (status != CHORALE_OK)
        return status;
    comm->executor = executor_for(shop);
    if (comm->executor->tidy)
        comm->executor->tidy(&shop->device);
    status = layout_agree(job, &shop->device, wishes->transports, &shop->layout);
    if (status == CHORALE_OK)
        status = open_links(comm, wishes);
    if (status == CHORALE_OK)
        status = roster_build(&job->topology, job->rank, &shop->planner.roster);
    if (status == CHORALE_OK)
        status = wiring_open(&shop->planner.roster, &shop->links, layout, &shop->wiring);
    if (status != CHORALE_OK)
        return status;
    shop->planner.one_shot_bytes = layout->one_shot_bytes;
    comm->executor = executor_for(shop); /* the links may have changed the answer */
    status = comm->executor->open(shop, &comm->executor_state);
    job->dial_timeout_ns = job->settings.timeout_ns;
    return status == CHORALE_OK ? meeting_finish(&job->meeting) : status;
}

static void log_start(const struct workshop *shop)
{
    const struct chorale_lane_set *lanes = &shop->layout.channels[CHANNEL_UP];
    log_line(LOG_INFO,
             "%s: one of %u ranks on %u nodes, on %s; %u workers, lanes of %u slots of %u bytes, "
             "inboxes of %zu bytes",
             shop->job.fault.label, shop->job.size, shop->job.topology.node_count,
             shop->device.name, shop->layout.workers, lanes->depth, lanes->slot_bytes,
             shop->links.needs.box_bytes);
}

static chorale_status join(chorale_comm *comm)
{
    const struct creation *creation = &comm->creation;
    const struct seat *seat = &creation->seat;
    struct job *job = &comm->shop.job;
    comm->serial = secret_fingerprint(&seat->invitation.secret);
    chorale_status status = job_open(&seat->invitation, seat->rank, seat->size,
                                     &creation->wishes.settings, creation->cancel_fd, job);
    if (creation->status != CHORALE_OK)
        status = fail(creation->status, "%s", creation->message);
    if (status == CHORALE_OK)
        status = build(comm, &creation->wishes);
    if (status == CHORALE_OK) {
        log_start(&comm->shop);
        exit_list_add(comm);
    } else {
        status = meeting_quit(&job->meeting, status);
        comm_dismantle(comm);
    }
    return creation->shrink ? shrink_end(creation->shrink, &job->meeting, status) : status;
}

static bool joins_none(const struct creation *creation)
{
    return creation->find_seat && creation->color == CHORALE_SPLIT_NONE;
}

static void create(chorale_comm *comm)
{
    struct creation *creation = &comm->creation;
    chorale_status status = creation->find_seat ? creation->find_seat(creation) : CHORALE_OK;
    if (status == CHORALE_OK && !joins_none(creation))
        status = join(comm);
    creation->status = status;
    *creation->message = '\0';
    if (status != CHORALE_OK)
        text_append(creation->message, sizeof creation->message, "%s", chorale_last_error());
    if (!creation->find_seat)
        creation_release_parent(creation);
    atomic_store_explicit(
        &comm->life, status == CHORALE_OK && !joins_none(creation) ? LIFE_BUILT : LIFE_STILLBORN,
        memory_order_release);
}

/* Where the caller gets no handle, the thread has it. */
static void *run(void *argument)
{
    chorale_comm *comm = argument;
    bool has_handle = joins_none(&comm->creation);
    create(comm);
    if (has_handle)
        comm_drop(comm);
    return NULL;
}

static chorale_status start_thread(chorale_comm *comm)
{
    struct creation *creation = &comm->creation;
    creation->cancel_fd = eventfd(0, EFD_CLOEXEC);
    if (creation->cancel_fd < 0)
        return fail_errno("creating an event descriptor");
    chorale_status status = host_start_thread("chorale-create", run, comm, &creation->thread);
    creation->has_thread = status == CHORALE_OK;
    return status;
}

chorale_status creation_inherit(const char *function, const chorale_comm *parent,
                                const chorale_config *config, struct wishes *wishes)
{
    int device = parent->shop.device.ordinal;
    chorale_status status = wishes_read(config, &parent->creation.wishes, wishes);
    if (status == CHORALE_OK && wishes->device != CHORALE_DEVICE_AUTO && wishes->device != device)
        return fail(CHORALE_ERR_ARGUMENT, "%s: config.device is %d, but the parent's device is %d",
                    function, wishes->device, device);
    wishes->device = device;
    /* It may be narrower than the setting. */
    memcpy(wishes->settings.ifname, parent->shop.job.settings.ifname,
           sizeof wishes->settings.ifname);
    return status;
}

void creation_release_parent(const struct creation *creation)
{
    if (!creation->parent)
        return;
    creation->parent->splits--;
    comm_drop(creation->parent);
}

chorale_status creation_decline(const struct creation *plan, chorale_status status)
{
    char reason[MESSAGE_BYTES] = "";
    text_append(reason, sizeof reason, "%s", chorale_last_error());
    struct meeting meeting = {.size = plan->seat.size,
                              .timeout_ns = plan->wishes.settings.timeout_ns,
                              .cancel_fds = {-1, -1}};
    meeting_join(&plan->seat.invitation, plan->seat.rank, &meeting);
    meeting_quit(&meeting, fail(status, "%s", reason));
    if (plan->shrink)
        shrink_end(plan->shrink, NULL, status);
    creation_release_parent(plan);
    return fail(status, "%s", reason);
}

chorale_status creation_start(const struct creation *plan, chorale_comm **comm)
{
    chorale_comm *made = calloc(1, sizeof *made);
    if (!made)
        return creation_decline(plan, fail_memory("a communicator"));
    made->fork_generation = fork_generation;
    struct creation *creation = &made->creation;
    *creation = *plan;
    creation->cancel_fd = -1;
    if (creation->wishes.device == CHORALE_DEVICE_AUTO)
        creation->wishes.device = device_of_this_thread();
    runner_init(made, &made->runner);
    atomic_init(&made->references, 2); /* the handle's, and this function's */

    chorale_status status;
    if (plan->wishes.nonblocking || group_is_open()) {
        status = start_thread(made);
        if (status != CHORALE_OK)
            creation_decline(plan, status);
        if (status == CHORALE_OK && !plan->wishes.nonblocking)
            group_add_creation(made);
    } else {
        create(made);
        status = comm_await_creation(made);
    }
    if (status == CHORALE_OK && !joins_none(plan))
        *comm = made;
    else if (!creation->has_thread)
        atomic_fetch_sub(&made->references, 1);
    comm_drop(made);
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
    const struct creation *creation = &comm->creation;
    if (comm_is_inherited(comm))
        return fail(CHORALE_ERR_USAGE, "a forked child cannot use its parent's communicator");
    comm_hold(held);
    await_end(comm);
    chorale_status status = creation->status;
    if (status != CHORALE_OK)
        status = fail(status, "%s", creation->message);
    else if (creation->is_cancelled)
        status = fail(CHORALE_ERR_ABORTED, "the communicator was aborted as it was created");
    comm_drop(held);
    return status;
}

void creation_cancel(chorale_comm *comm)
{
    if (comm->life != LIFE_CREATING)
        return;
    comm->creation.is_cancelled = true;
    eventfd_write(comm->creation.cancel_fd, 1);
    await_end(comm);
}

void creation_join(struct creation *creation)
{
    if (creation->has_thread && pthread_equal(creation->thread, pthread_self()))
        pthread_detach(creation->thread);
    else if (creation->has_thread)
        pthread_join(creation->thread, NULL);
}
