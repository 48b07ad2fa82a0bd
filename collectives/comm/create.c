/* The one start-up path. */
#include <stdlib.h>
#include <string.h>

#include "collectives/comm/comm.h"
#include "collectives/comm/config.h"
#include "collectives/cpu/executor.h"
#include "collectives/kernel/executor.h"
#include "lib/log.h"

_Static_assert(sizeof(struct invitation) <= sizeof(chorale_id), "an id holds an invitation");

chorale_status chorale_id_create(chorale_id *id)
{
    if (!id)
        return refuse_null(__func__, "id");
    memset(id, 0, sizeof *id);
    struct settings settings;
    struct invitation invitation;
    chorale_status status = settings_load(&settings);
    if (status == CHORALE_OK)
        status = root_start(settings.ifname, &invitation);
    if (status == CHORALE_OK)
        memcpy(id->bytes, &invitation, sizeof invitation);
    return status;
}

static const struct executor_ops *executor_for(const struct device *device)
{
#ifdef CHORALE_WITH_CUDA
    if (device_is_gpu(device))
        return &kernel_executor;
#endif
    (void)device;
    return &cpu_executor;
}

static chorale_status build(chorale_comm *comm, const struct wishes *wishes)
{
    struct workshop *shop = &comm->shop;
    struct job *job = &shop->job;
    const struct layout *layout = &shop->layout;
    chorale_status status = job_start(job, wishes->name);
    if (status == CHORALE_OK)
        status = device_open(wishes->device, (int)job->topology.place_of[job->rank], &shop->device);
    if (status == CHORALE_OK)
        status = layout_agree(job, &shop->device, &shop->layout);
    if (status == CHORALE_OK)
        status = links_open(job, &shop->device, wishes->transports, layout->inbox_bytes,
                            layout->slots, &shop->links);
    if (status == CHORALE_OK)
        status = roster_build(&job->topology, job->rank, &shop->planner.roster);
    if (status == CHORALE_OK)
        status =
            wiring_open(&shop->planner.roster, &shop->links, layout->lanes_bytes, &shop->wiring);
    if (status != CHORALE_OK)
        return status;
    shop->planner.one_shot_bytes = layout->one_shot_bytes;
    comm->executor = executor_for(&shop->device);
    status = comm->executor->open(shop, &comm->executor_state);
    return status == CHORALE_OK ? meeting_finish(&job->meeting) : status;
}

static chorale_status join(const struct invitation *invitation, uint32_t rank, uint32_t size,
                           const chorale_config *config, chorale_comm *comm)
{
    struct job *job = &comm->shop.job;
    struct wishes wishes;
    /* A rank with a bad setting still shows up, so that the others do not wait for it. */
    chorale_status refusal = wishes_read(config, &wishes);
    char reason[MESSAGE_BYTES] = "";
    text_append(reason, sizeof reason, "%s", chorale_last_error());
    chorale_status status = job_open(invitation, rank, size, &wishes.settings, job);
    if (refusal != CHORALE_OK)
        status = fail(refusal, "%s", reason);
    if (status == CHORALE_OK)
        status = build(comm, &wishes);
    if (status != CHORALE_OK)
        meeting_quit(&job->meeting, status);
    return status;
}

static void log_start(const struct workshop *shop)
{
    const struct chorale_lane_set *lanes = &shop->layout.channels[CHANNEL_UP];
    log_line(LOG_INFO,
             "%s: one of %u ranks on %u nodes, on %s; %u workers, lanes of %u slots of %u bytes, "
             "inboxes of %zu bytes",
             shop->job.fault.label, shop->job.size, shop->job.topology.node_count,
             shop->device.name, shop->layout.workers, lanes->depth, lanes->slot_bytes,
             shop->links.box_bytes);
}

chorale_status comm_await_creation(chorale_comm *comm)
{
    return fault_report(&comm->shop.job.fault);
}

chorale_status chorale_comm_init_id(const chorale_id *id, int rank, int size,
                                    const chorale_config *config, chorale_comm **comm)
{
    if (!comm)
        return refuse_null(__func__, "comm");
    *comm = NULL;
    if (!id)
        return refuse_null(__func__, "id");
    if (size < 1 || size > MAX_RANKS)
        return fail(CHORALE_ERR_ARGUMENT, "%s: size is %d, but must be from 1 to %d", __func__,
                    size, MAX_RANKS);
    if (rank < 0 || rank >= size)
        return fail(CHORALE_ERR_ARGUMENT, "%s: rank is %d, but must be from 0 to %d", __func__,
                    rank, size - 1);
    struct invitation invitation;
    memcpy(&invitation, id->bytes, sizeof invitation);
    if (invitation.magic != INVITATION_MAGIC || invitation.root.endpoint_count > MAX_ENDPOINTS)
        return fail(CHORALE_ERR_ARGUMENT, "%s: id does not come from chorale_id_create", __func__);

    chorale_comm *made = calloc(1, sizeof *made);
    if (!made)
        return fail_memory("a communicator");
    made->serial = hash_bytes(HASH_START, &invitation.secret, sizeof invitation.secret);
    atomic_init(&made->references, 1);
    chorale_status status = join(&invitation, (uint32_t)rank, (uint32_t)size, config, made);
    if (status != CHORALE_OK) {
        comm_free(made);
        return status;
    }
    log_start(&made->shop);
    atomic_store_explicit(&made->is_built, true, memory_order_release);
    *comm = made;
    return CHORALE_OK;
}
