#include "collectives/exec/devices.h"

#include <stdlib.h>
#include <string.h>

#include "bootstrap/control/rounds.h"
#include "collectives/plan/call.h"
#include "lib/device/open.h"
#include "lib/log.h"
#include "lib/topology/locate.h"
#include "transports/core/links.h"

bool devices_are_one_gpu(const struct device_summary *a, const struct device_summary *b)
{
    return memcmp(a->uuid, b->uuid, sizeof a->uuid) == 0;
}

static chorale_status check_devices(const struct job *job, const struct device_summary *devices)
{
    bool on_gpu = devices[0].ordinal >= 0;
    for (uint32_t rank = 1; rank < job->size; rank++)
        if ((devices[rank].ordinal >= 0) != on_gpu)
            return fail(CHORALE_ERR_MISMATCH, "%s is a GPU rank, but %s is a CPU rank",
                        job_name(job, on_gpu ? 0 : rank).text,
                        job_name(job, on_gpu ? rank : 0).text);
    uint32_t most = on_gpu ? MAX_GPU_RANKS : MAX_NODE_RANKS;
    if (job->topology.nodes.largest > most)
        return fail(CHORALE_ERR_UNAVAILABLE,
                    "a node has %u %s ranks, and the most is %u; CHORALE_NODE can split it",
                    job->topology.nodes.largest, on_gpu ? "GPU" : "CPU", most);
    return CHORALE_OK;
}

/* Any use of CUDA before cudaSetDevice() makes GPU 0 current, which ranks then take by default. */
static void warn_of_idle_gpus(const struct job *job, const struct device_summary *devices)
{
    const struct partition *nodes = &job->topology.nodes;
    uint32_t node = nodes->group_of[job->rank], ranks = partition_group_size(nodes, node);
    int visible = 0;
    if (nodes->local_rank_of[job->rank] || ranks == 1)
        return;
    for (uint32_t i = 1; i < ranks; i++)
        if (!devices_are_one_gpu(&devices[job->rank], &devices[partition_rank_at(nodes, node, i)]))
            return;
    if (device_count_gpus(&visible) == CHORALE_OK && visible > 1)
        log_line(LOG_WARN,
                 "%s: all %u ranks of this node share GPU %d, though %d are visible; call "
                 "cudaSetDevice() before any other use of CUDA, or set config.device",
                 job->fault.label, ranks, devices[job->rank].ordinal, visible);
}

/* Discovery takes longer than the rest of start-up, so a job on one GPU goes without. */
static chorale_status gather_places(struct job *job, const struct device *device,
                                    const struct device_summary *devices)
{
    struct place *places = job->topology.places = calloc(job->size, sizeof *places), own = {0};
    if (!places)
        return fail_memory("the topology");
    bool is_needed = false;
    for (uint32_t rank = 0; rank < job->size; rank++)
        is_needed |=
            devices[rank].has_topology_file || !devices_are_one_gpu(devices, &devices[rank]);
    chorale_status status =
        is_needed ? locate_gpu(job->settings.topology_file, device->pci_id, &own) : CHORALE_OK;
    if (is_needed && status == CHORALE_OK)
        status = round_allgather(job, &own, sizeof own, places);
    for (uint32_t rank = 0; rank < job->size; rank++)
        places[rank].node = job->ranks[rank].node;
    return status;
}

chorale_status devices_gather(struct job *job, const struct device *device,
                              struct device_summary *devices)
{
    struct device_summary own = {.process = host_process_token(),
                                 .may_use_mps = device->may_use_mps,
                                 .has_topology_file = *job->settings.topology_file != '\0',
                                 .multiprocessors = (uint16_t)device->multiprocessors,
                                 .ordinal = device->ordinal};
    memcpy(own.uuid, device->uuid, sizeof own.uuid);
    chorale_status status = round_allgather(job, &own, sizeof own, devices);
    if (status == CHORALE_OK)
        status = check_devices(job, devices);
    if (status != CHORALE_OK || !device_is_gpu(device))
        return status;
    warn_of_idle_gpus(job, devices);
    return gather_places(job, device, devices);
}

chorale_status devices_inherit(struct job *job, const struct job *parent,
                               const struct device_summary *parent_devices,
                               const uint32_t *parent_ranks, struct device_summary *devices)
{
    struct place *places = NULL;
    if (parent->topology.places && !(places = calloc(job->size, sizeof *places)))
        return fail_memory("the topology");
    job->topology.places = places;
    for (uint32_t rank = 0; rank < job->size; rank++) {
        devices[rank] = parent_devices[parent_ranks[rank]];
        if (!places)
            continue;
        places[rank] = parent->topology.places[parent_ranks[rank]];
        places[rank].node = job->ranks[rank].node;
    }
    return CHORALE_OK;
}
