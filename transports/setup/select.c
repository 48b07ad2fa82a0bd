#include "transports/setup/select.h"

#include <stdlib.h>
#include <unistd.h>

#include "lib/log.h"
#include "transports/registration/registry.h"
#include "transports/setup/probe_mapped.h"
#include "transports/setup/probe_net.h"

/* Each pair of ranks gets the first allowed transport that works for it. A posted one has to work
 * for all ranks, and then takes all pairs that are left. */
struct selection {
    const struct transport *const *allowed;
    struct skip_reason obstacles[MAX_TRANSPORTS]; /* in the same order */
};

static chorale_status try_transports(struct links *links, struct selection *selection,
                                     struct probe_mapped *probe_mapped)
{
    const struct topology *topology = &links->job->topology;
    chorale_status status = CHORALE_OK;
    for (size_t i = 0; selection->allowed[i] && status == CHORALE_OK && !links->net; i++) {
        const struct transport *transport = selection->allowed[i];
        bool nodes_are_linked = probe_mapped_is_complete(probe_mapped, topology);
        if (!transport_serves(transport, links->device) || transport->base_transport ||
            (nodes_are_linked && (transport->mapped || topology->node_count == 1)))
            continue;
        if (transport->mapped) {
            links->arenas[i].transport = transport;
            status =
                probe_mapped_try(probe_mapped, &links->arenas[i], links, &selection->obstacles[i]);
            continue;
        }
        status = probe_net(links, transport, &selection->obstacles[i]);
        for (uint32_t peer = 0; links->net && peer < topology->size; peer++)
            if (peer != links->job->rank && !links->peers[peer].transport)
                links->peers[peer].transport = transport;
    }
    links->all_mapped =
        topology->node_count == 1 && probe_mapped_is_complete(probe_mapped, topology);
    return status;
}

static bool is_near(const struct job *job, uint32_t peer)
{
    return job->topology.node_of[peer] == job->topology.node_of[job->rank];
}

/* Lists the transports that come before the peer's, each with why it does not reach the peer. */
static void explain(const struct links *links, const struct selection *selection, uint32_t peer,
                    char text[MESSAGE_BYTES])
{
    const struct transport *const *allowed = selection->allowed;
    for (size_t i = 0; allowed[i] && allowed[i] != links->peers[peer].transport; i++) {
        if (allowed[i]->base_transport && transport_serves(allowed[i], links->device))
            continue;
        const char *reason = selection->obstacles[i].reason;
        if (allowed[i]->mapped && !is_near(links->job, peer))
            reason = "the peer is on another node";
        if (!transport_serves(allowed[i], links->device))
            reason = device_is_gpu(links->device) ? "it is for CPU ranks" : "it is for GPU ranks";
        text_append(text, MESSAGE_BYTES, "; not %s: %s", allowed[i]->name,
                    *reason ? reason : "the peer cannot use it, and says why");
    }
}

static chorale_status check_reach(const struct links *links, const struct selection *selection)
{
    const struct job *job = links->job;
    for (uint32_t peer = 0; peer < job->size; peer++) {
        if (peer == job->rank || links->peers[peer].transport)
            continue;
        char reasons[MESSAGE_BYTES] = "";
        explain(links, selection, peer, reasons);
        return fail(CHORALE_ERR_UNAVAILABLE,
                    ORIGIN_FORMAT ", and no transport that it allows reaches %s, a %s rank on %s "
                                  "node%s",
                    ORIGIN_ARGUMENTS(job->settings.transports_origin), job_name(job, peer).text,
                    device_is_gpu(links->device) ? "GPU" : "CPU",
                    is_near(job, peer) ? "the same" : "another", reasons);
    }
    return CHORALE_OK;
}

static void log_choices(const struct links *links, const struct selection *selection)
{
    const struct job *job = links->job;
    for (size_t i = 0; selection->allowed[i]; i++)
        if (selection->obstacles[i].is_surprise)
            log_line(LOG_WARN, "%s: using a slower transport for some peers, because of %s: %s",
                     job->fault.label, selection->allowed[i]->name, selection->obstacles[i].reason);
    for (uint32_t peer = 0; job->settings.log >= LOG_INFO && peer < job->size; peer++) {
        const struct transport *transport = links->peers[peer].transport;
        if (!transport)
            continue;
        char reasons[MESSAGE_BYTES] = "";
        explain(links, selection, peer, reasons);
        log_line(LOG_INFO, "%s: %s reaches %s%s%s", job->fault.label, transport->name,
                 job_name(job, peer).text, transport->net ? net_route(links->net) : "", reasons);
    }
}

/* NULL if they are. */
static const char *why_not_all_mapped(const struct links *links)
{
    return links->job->topology.node_count > 1 ? "the ranks are on several nodes"
           : !links->all_mapped                ? "some ranks are linked by a network"
                                               : NULL;
}

static void close_mapped(struct links *links)
{
    const struct device *device = links->device;
    for (uint32_t peer = 0; links->peers && peer < links->job->size; peer++) {
        struct peer_link *entry = &links->peers[peer];
        if (entry->link.inbox)
            probe_mapped_unmap(entry->transport, device, entry);
    }
    for (size_t i = 0; i < MAX_TRANSPORTS; i++)
        if (links->arenas[i].transport)
            links->arenas[i].transport->mapped->release(device, &links->arenas[i].region);
    free(links->peers);
}

static void drop_bells(struct links *links)
{
    if (links->flag_links)
        close_mapped(links->flag_links);
    free(links->flag_links);
    links->flag_links = NULL;
}

static chorale_status open_bells(struct links *links, const struct transport *transport,
                                 struct skip_reason *obstacle)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    struct links *flag_links = links->flag_links = malloc(sizeof *flag_links);
    if (!flag_links)
        return fail_memory("the links");
    *flag_links =
        (struct links){.job = links->job,
                       .device = links->device,
                       .needs = {.box_bytes = page_bytes, .shared_slots_bytes = page_bytes},
                       .peers = calloc(links->job->size, sizeof *flag_links->peers),
                       .arenas[0].transport = transport};
    if (!flag_links->peers)
        return fail_memory("the links");
    struct probe_mapped probe_mapped;
    chorale_status status = probe_mapped_open(links->job, &probe_mapped);
    if (status == CHORALE_OK)
        status = probe_mapped_try(&probe_mapped, flag_links->arenas, flag_links, obstacle);
    flag_links->all_mapped =
        status == CHORALE_OK && probe_mapped_is_complete(&probe_mapped, &links->job->topology);
    probe_mapped_close(&probe_mapped);
    return status;
}

/* All ranks come to the same answer. */
static chorale_status choose_engines(struct links *links, const struct transport *const *allowed)
{
    const struct transport *transport = transports_find_copy_engine(allowed, links->device);
    if (!links->needs.wants_copy_engines)
        return CHORALE_OK;
    struct skip_reason obstacle = {0};
    const char *reason = why_not_all_mapped(links);
    chorale_status status = reason ? CHORALE_OK : open_bells(links, transport, &obstacle);
    if (status != CHORALE_OK)
        return status;
    if (!reason && !links->flag_links->all_mapped)
        reason = *obstacle.reason ? obstacle.reason : "a peer cannot use it, and says why";
    if (reason) {
        log_line(LOG_WARN, "%s: not using %s: %s", links->job->fault.label, transport->name,
                 reason);
        drop_bells(links);
    } else {
        log_line(LOG_INFO, "%s: %s moves the data of all calls", links->job->fault.label,
                 transport->name);
    }
    return CHORALE_OK;
}

static void choose_multicast(struct links *links, const struct transport *const *allowed)
{
    const struct transport *transport = transports_find_multicast(allowed, links->device);
    if (!transport || links->job->size == 1)
        return;
    links->multicast =
        (struct multicast){.job = links->job, .device = links->device, .transport = transport};
    const char *reason =
        links->flag_links ? "copy engines move the data" : why_not_all_mapped(links);
    if (reason)
        multicast_fall_back(&links->multicast, reason);
}

chorale_status links_open(struct job *job, const struct device *device,
                          const struct transport *const *allowed,
                          const struct carrier_ref *carrier_ref, struct link_needs needs,
                          struct links *links)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    needs.box_bytes = round_up(needs.box_bytes + SPARE_BOX_BYTES, page_bytes);
    needs.shared_slots_bytes = round_up(needs.shared_slots_bytes, page_bytes);
    *links = (struct links){.job = job,
                            .device = device,
                            .carrier_ref = carrier_ref,
                            .needs = needs,
                            .peers = calloc(job->size, sizeof *links->peers)};
    if (!links->peers)
        return fail_memory("the links");
    struct selection selection = {.allowed = allowed};
    struct probe_mapped probe_mapped;
    chorale_status status = probe_mapped_open(job, &probe_mapped);
    if (status == CHORALE_OK)
        status = try_transports(links, &selection, &probe_mapped);
    if (status == CHORALE_OK)
        status = check_reach(links, &selection);
    if (status == CHORALE_OK)
        status = choose_engines(links, allowed);
    if (status == CHORALE_OK)
        status = registry_open(links);
    if (status == CHORALE_OK) {
        log_choices(links, &selection);
        choose_multicast(links, allowed);
    }
    probe_mapped_close(&probe_mapped);
    return status;
}

void links_close(struct links *links)
{
    registry_close(links->registry);
    multicast_close(&links->multicast);
    net_close(links->net);
    drop_bells(links);
    close_mapped(links);
}
