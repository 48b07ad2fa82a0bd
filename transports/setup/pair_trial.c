#include "transports/setup/pair_trial.h"

#include "lib/device/store_trial.h"
#include "transports/setup/arena.h"

#define WORD 0x5ca1ab1e0ddba115

bool pair_trial_is_due(const struct job *job, const struct transport *transport, uint32_t a,
                       uint32_t b)
{
    return transport->mapped->needs_trial &&
           topology_path(&job->topology, a, b).kind != PATH_SAME_DEVICE;
}

chorale_status pair_trial_store(struct links *links, const uint32_t *peers, uint32_t count)
{
    uint64_t *addresses[MAX_TRIAL_STORES];
    bool is_stuck[MAX_TRIAL_STORES] = {0};
    for (uint32_t i = 0; i < count; i++)
        addresses[i] = (uint64_t *)links->peers[peers[i]].outbox.address;
    const struct device *device = links->device;
    chorale_status status =
        count ? device->ops->try_stores(device, addresses, count, WORD, is_stuck) : CHORALE_OK;
    for (uint32_t i = 0; i < count; i++)
        if (is_stuck[i])
            links->peers[peers[i]].outbox = (struct region){0};
    return status;
}

chorale_status pair_trial_check(const struct links *links, const struct arena *arena, uint32_t peer)
{
    const struct job *job = links->job;
    char *inbox = arena_inbox(links, arena, peer);
    uint64_t word = 0;
    chorale_status status = device_load_semaphore(links->device, inbox, &word);
    if (status == CHORALE_OK)
        status = device_store_semaphore(links->device, inbox, 0);
    bool is_stuck = !links->peers[peer].outbox.address;
    if (status != CHORALE_OK || (word == WORD && !is_stuck))
        return status;
    return fail(CHORALE_ERR_UNAVAILABLE,
                "stores %s %s %s, though the driver grants access across %s; look for an IOMMU or "
                "PCIe access control (ACS) in the way",
                is_stuck ? "to" : "from", job_name(job, peer).text,
                is_stuck ? "hang" : "do not arrive",
                path_name(topology_path(&job->topology, job->rank, peer).kind));
}
