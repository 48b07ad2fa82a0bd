#include "perf/simulation/cluster.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "collectives/algorithms/select.h"

#define H100_MULTIPROCESSORS 132

static void check(chorale_status status)
{
    if (status != CHORALE_OK)
        errx(EXIT_FAILURE, "%s", chorale_last_error());
}

void *allocate_or_exit(size_t count, size_t bytes)
{
    void *memory = calloc(max_u64(count, 1), bytes);
    if (!memory)
        err(EXIT_FAILURE, "allocating %zu times %zu bytes", count, bytes);
    return memory;
}

void cluster_open(struct cluster_shape shape, struct cluster *cluster)
{
    *cluster = (struct cluster){.shape = shape, .job.size = shape.nodes * shape.node_ranks};
    struct job *job = &cluster->job;
    check(settings_load(&job->settings));
    job->ranks = allocate_or_exit(job->size, sizeof *job->ranks);
    uint64_t *labels = allocate_or_exit(job->size, sizeof *labels);
    struct device_summary *devices = allocate_or_exit(job->size, sizeof *devices);
    for (uint32_t rank = 0; rank < job->size; rank++) {
        job->ranks[rank].max_blocks = job->settings.max_blocks;
        labels[rank] = rank / shape.node_ranks;
        devices[rank] = (struct device_summary){
            .process = rank,
            .multiprocessors = H100_MULTIPROCESSORS,
            .ordinal = shape.on_gpu ? (int32_t)(rank % shape.node_ranks) : CHORALE_DEVICE_HOST};
        memcpy(devices[rank].uuid, &rank, sizeof rank);
    }
    check(partition_build(labels, job->size, &job->topology.nodes));
    check(topology_set_domains(&job->topology, false));
    const struct transport *const no_transports[] = {NULL};
    check(inbox_layout_derive(job, devices, &(struct device){.ordinal = devices[0].ordinal},
                              no_transports, &cluster->layout));
    free(devices);
    free(labels);
}

void cluster_close(struct cluster *cluster)
{
    topology_free(&cluster->job.topology);
    free(cluster->job.ranks);
}

void rank_call_open(const struct cluster *cluster, uint32_t rank, enum collective collective,
                    uint64_t bytes, struct rank_call *call)
{
    const struct collective_traits *traits = &collective_traits[collective];
    bool by_rank = traits->input == HOLDS_ALL || traits->output == HOLDS_ALL;
    const struct call arguments = {.collective = collective,
                                   .type = CHORALE_FLOAT32,
                                   .output = chorale_address((uint64_t)1 << 60),
                                   .count =
                                       bytes / sizeof(float) / (by_rank ? cluster->job.size : 1)};
    *call = (struct rank_call){.cluster = cluster, .rank = rank};
    check(planner_open(&cluster->job.topology, NULL, rank, &call->planner));
    inbox_configure_planner(&cluster->layout, true, &call->planner);
    plan_call(&call->planner, &arguments, &call->plan);
    call->tiling = inbox_tiling(&cluster->layout, &call->plan);
    call->kind = net_layout_tile(&cluster->layout.net, &call->plan, &call->tiling);
}

void rank_call_close(struct rank_call *call)
{
    planner_close(&call->planner);
}
