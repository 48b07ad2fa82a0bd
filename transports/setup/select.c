#include "transports/setup/select.h"

#include <stdlib.h>
#include <unistd.h>

#include "lib/log.h"
#include "transports/registration/registry.h"
#include "transports/setup/arena.h"
#include "transports/setup/lazy_links.h"
#include "transports/setup/probe_mapped.h"
#include "transports/setup/probe_net.h"

/* Each pair of ranks gets the first allowed transport that works for it. A network one has to work
 * for all ranks, and then takes all pairs that are left. */
struct selection {
    const struct transport *const *allowed;
    struct skip_reason reasons[MAX_TRANSPORTS]; /* in the same order */
};

static chorale_status try_transports(struct links *links, struct selection *selection,
                                     struct probe_mapped *probe)
{
    const struct partition *domains = &links->job->topology.domains;
    chorale_status status = CHORALE_OK;
    for (size_t i = 0; selection->allowed[i] && status == CHORALE_OK && !links->net; i++) {
        const struct transport *transport = selection->allowed[i];
        bool is_complete = probe_mapped_is_complete(probe);
        if (!transport_serves(transport, links->device) || transport->base_transport ||
            (is_complete && (transport->mapped || domains->count == 1)))
            continue;
        if (transport->mapped) {
            links->arenas[i].transport = transport;
            status = probe_mapped_try(probe, &links->arenas[i], links, &selection->reasons[i]);
            continue;
        }
        status = probe_net(links, transport, &selection->reasons[i]);
        for (uint32_t peer = 0; links->net && peer < domains->size; peer++)
            if (peer != links->job->rank && !links->peers[peer].transport)
                links->peers[peer].transport = transport;
    }
    links->domains_are_mapped = probe_mapped_is_complete(probe);
    return status;
}

static bool shares_domain(const struct job *job, uint32_t peer)
{
    return job->topology.domains.group_of[peer] == job->topology.domains.group_of[job->rank];
}

/* Lists the transports that come before the peer's, each with why it does not reach the peer. */
static void explain(const struct links *links, const struct selection *selection, uint32_t peer,
                    char text[MESSAGE_BYTES])
{
    const struct transport *const *allowed = selection->allowed;
    for (size_t i = 0; allowed[i] && allowed[i] != links->peers[peer].transport; i++) {
        if (allowed[i]->base_transport && transport_serves(allowed[i], links->device))
            continue;
        const char *reason = selection->reasons[i].text;
        if (allowed[i]->mapped && !shares_domain(links->job, peer))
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
                    shares_domain(job, peer) ? "the same" : "another", reasons);
    }
    return CHORALE_OK;
}

static void log_choices(const struct links *links, const struct selection *selection)
{
    const struct job *job = links->job;
    for (size_t i = 0; selection->allowed[i]; i++)
        if (selection->reasons[i].is_unexpected)
            log_line(LOG_WARN, "%s: using a slower transport for some peers, because of %s: %s",
                     job->fault.label, selection->allowed[i]->name, selection->reasons[i].text);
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

/* NULL if all links are mapped. */
static const char *why_not_all_mapped(const struct links *links)
{
    return links->job->topology.domains.count > 1 ? "the ranks are on several nodes"
           : !links->all_mapped                   ? "some ranks are linked by a network"
                                                  : NULL;
}

static void close_mapped(struct links *links)
{
    for (uint32_t peer = 0; links->peers && peer < links->job->size; peer++)
        if (links_is_mapped(links, peer))
            arena_unmap_peer(links, links->peers[peer].transport, peer);
    for (size_t i = 0; i < MAX_TRANSPORTS; i++)
        if (links->arenas[i].transport)
            arena_release(links, &links->arenas[i]);
    free(links->peers);
}

static void close_flag_links(struct links *links)
{
    if (links->flag_links)
        close_mapped(links->flag_links);
    free(links->flag_links);
    links->flag_links = NULL;
}

static chorale_status open_flag_links(struct links *links, const struct transport *transport,
                                      struct skip_reason *skipped)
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
    struct probe_mapped probe;
    chorale_status status = probe_mapped_open(links->job, &probe);
    if (status == CHORALE_OK)
        status = probe_mapped_try(&probe, flag_links->arenas, flag_links, skipped);
    flag_links->all_mapped = status == CHORALE_OK && probe_mapped_is_complete(&probe);
    probe_mapped_close(&probe);
    return status;
}

/* All ranks come to the same answer. */
static chorale_status choose_copy_engines(struct links *links,
                                          const struct transport *const *allowed)
{
    const struct transport *transport = transports_find_copy_engine(allowed, links->device);
    if (!links->needs.wants_copy_engines)
        return CHORALE_OK;
    struct skip_reason skipped = {0};
    const char *reason = why_not_all_mapped(links);
    chorale_status status = reason ? CHORALE_OK : open_flag_links(links, transport, &skipped);
    if (status != CHORALE_OK)
        return status;
    if (!reason && !links->flag_links->all_mapped)
        reason = *skipped.text ? skipped.text : "a peer cannot use it, and says why";
    if (reason) {
        log_line(LOG_WARN, "%s: not using %s: %s", links->job->fault.label, transport->name,
                 reason);
        close_flag_links(links);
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
    const char *reason = links->flag_links       ? "copy engines move the data"
                         : links->job->size > 32 ? "there are more than 32 ranks"
                                                 : why_not_all_mapped(links);
    if (reason)
        multicast_fall_back(&links->multicast, reason);
}

static chorale_status probe_transports(struct links *links)
{
    struct selection selection = {.allowed = links->allowed};
    struct probe_mapped probe;
    chorale_status status = probe_mapped_open(links->job, &probe);
    if (status == CHORALE_OK)
        status = try_transports(links, &selection, &probe);
    if (status == CHORALE_OK)
        status = check_reach(links, &selection);
    if (status == CHORALE_OK)
        log_choices(links, &selection);
    probe_mapped_close(&probe);
    return status;
}

/* All ranks come to the same answer. Where only some pairs of a domain are mapped, the split's own
 * may all be. Multicast needs its links for its self-test. */
static bool can_inherit(const struct links *links, const struct links *parent)
{
    size_t i = 0;
    while (links->allowed[i] && links->allowed[i] == parent->allowed[i])
        i++;
    return links->allowed[i] == parent->allowed[i] &&
           (parent->domains_are_mapped ||
            transports_begin_with_net(links->allowed, links->device)) &&
           !transports_find_multicast(links->allowed, links->device) &&
           lazy_links_are_possible(links);
}

static chorale_status inherit_transports(struct links *links, const struct parent_links *parent)
{
    struct job *job = links->job;
    const struct transport *network = NULL;
    for (uint32_t peer = 0; peer < job->size; peer++) {
        const struct transport *transport = parent->links->peers[parent->ranks[peer]].transport;
        links->peers[peer].transport = transport;
        for (size_t i = 0; transport && transport->mapped && links->allowed[i]; i++)
            if (links->allowed[i] == transport)
                links->arenas[i].transport = transport;
        network = transport && transport->net ? transport : network;
        if (transport && job->settings.log >= LOG_INFO)
            log_line(LOG_INFO, "%s: %s reaches %s, as in the parent", job->fault.label,
                     transport->name, job_name(job, peer).text);
    }
    links->domains_are_mapped =
        parent->links->domains_are_mapped || job->topology.domains.largest == 1;
    return network ? net_open(network, job, links->device, links->carrier_ref, &links->needs,
                              &links->net)
                   : CHORALE_OK;
}

chorale_status links_open(struct job *job, const struct device *device,
                          const struct transport *const *allowed,
                          const struct carrier_ref *carrier_ref, struct link_needs needs,
                          const struct parent_links *parent, struct links *links)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    needs.box_bytes = round_up(needs.box_bytes, page_bytes);
    needs.shared_slots_bytes = round_up(needs.shared_slots_bytes, page_bytes);
    *links = (struct links){.job = job,
                            .device = device,
                            .allowed = allowed,
                            .carrier_ref = carrier_ref,
                            .needs = needs,
                            .peers = calloc(job->size, sizeof *links->peers)};
    if (!links->peers)
        return fail_memory("the links");
    bool inherits = parent && can_inherit(links, parent->links);
    chorale_status status = inherits ? inherit_transports(links, parent) : probe_transports(links);
    links->all_mapped = links->domains_are_mapped && job->topology.domains.count == 1;
    if (status == CHORALE_OK)
        status = choose_copy_engines(links, allowed);
    if (status == CHORALE_OK)
        status = registry_open(links);
    if (status == CHORALE_OK)
        status = inherits ? lazy_links_open(links) : registry_prepare(links->registry);
    if (status == CHORALE_OK)
        choose_multicast(links, allowed);
    return status;
}

void links_close(struct links *links)
{
    lazy_links_close(links->lazy);
    registry_close(links->registry);
    multicast_close(&links->multicast);
    net_close(links->net);
    close_flag_links(links);
    close_mapped(links);
}
