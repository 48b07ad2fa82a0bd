#include "transports/setup/select.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/log.h"
#include "lib/parse.h"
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
            (is_complete && (transport->mapped || links->job->topology.nodes.count == 1)))
            continue;
        if (transport->mapped) {
            links->arenas[i].transport = transport;
            status = probe_mapped_try(probe, &links->arenas[i], links, &selection->reasons[i]);
            continue;
        }
        status = probe_net(links, transport, &selection->reasons[i]);
        for (enum path_kind kind = 0; links->net && kind < PATH_KINDS; kind++)
            if (kind == PATH_NETWORK || !is_complete)
                links->by_path[kind] = transport;
        for (uint32_t peer = 0; links->net && peer < domains->size; peer++)
            if (peer != links->job->rank && !links->peers[peer].transport)
                links->peers[peer].transport = transport;
    }
    links->domains_are_mapped = probe_mapped_is_complete(probe);
    if (links->domains_are_mapped && domains->count == 1) {
        links->spare_net = links->net;
        links->net = NULL;
    }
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
        bool is_slower =
            allowed[i] !=
            transports_pick(allowed + i, links->device,
                            topology_path(&links->job->topology, links->job->rank, peer),
                            transports_are_by_cost(&links->job->settings));
        if (allowed[i]->mapped && !shares_domain(links->job, peer))
            reason = "the peer is on another node";
        if (!transport_serves(allowed[i], links->device))
            reason = device_is_gpu(links->device) ? "it is for CPU ranks" : "it is for GPU ranks";
        text_append(text, MESSAGE_BYTES, "; not %s: %s", allowed[i]->name,
                    *reason     ? reason
                    : is_slower ? "it is slower on this path"
                                : "the peer cannot use it, and says why");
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
    return links->job->topology.nodes.count > 1 ? "the ranks are on several nodes"
           : !links->all_mapped                 ? "some ranks are linked by a network"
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

/* Links all the pairs that one transport can, with boxes of a page. */
static chorale_status open_small_links(struct job *job, const struct device *device,
                                       const struct transport *transport, size_t shared_pages,
                                       struct skip_reason *skipped, struct links *links)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    *links = (struct links){
        .job = job,
        .device = device,
        .needs = {.box_bytes = page_bytes, .shared_slots_bytes = shared_pages * page_bytes},
        .peers = calloc(job->size, sizeof *links->peers),
        .arenas[0].transport = transport};
    if (!links->peers)
        return fail_memory("the links");
    struct probe_mapped probe;
    chorale_status status = probe_mapped_open(job, &probe);
    if (status == CHORALE_OK)
        status = probe_mapped_try(&probe, links->arenas, links, skipped);
    links->all_mapped = status == CHORALE_OK && probe_mapped_is_complete(&probe);
    probe_mapped_close(&probe);
    return status;
}

static chorale_status open_flag_links(struct links *links, const struct transport *transport,
                                      struct skip_reason *skipped)
{
    links->flag_links = malloc(sizeof *links->flag_links);
    return links->flag_links ? open_small_links(links->job, links->device, transport, 1, skipped,
                                                links->flag_links)
                             : fail_memory("the links");
}

static bool is_in_one_fabric(const struct job *job)
{
    const struct place *places = job->topology.places;
    bool is = places && places->fabric && job->settings.fabric != FABRIC_OFF;
    for (uint32_t rank = 0; is && rank < job->size; rank++)
        is = places[rank].fabric == places->fabric &&
             (job->settings.fabric == FABRIC_ON || !job->ranks[rank].has_named_node);
    return is;
}

chorale_status links_join_fabric(struct job *job, const struct device *device,
                                 const struct transport *const *allowed, uint32_t max_ranks)
{
    struct topology *topology = &job->topology;
    const struct transport *transport =
        transports_pick(allowed, device, (struct path){.kind = PATH_NVSWITCH}, false);
    if (topology->nodes.count == 1 || job->size > max_ranks || !is_in_one_fabric(job) ||
        !transport || !transport->mapped || !transport->mapped->create_in_fabric)
        return CHORALE_OK;
    struct skip_reason skipped = {0};
    struct links trial = {0};
    chorale_status status = topology_set_domains(topology, true);
    if (status == CHORALE_OK)
        status = open_small_links(job, device, transport, 0, &skipped, &trial);
    close_mapped(&trial);
    if (status != CHORALE_OK || trial.all_mapped)
        return status;
    if (*skipped.text)
        log_line(LOG_WARN,
                 "%s: using the network between nodes that NVLink joins, because of %s: %s",
                 job->fault.label, transport->name, skipped.text);
    for (uint32_t rank = 0; rank < job->size; rank++)
        topology->places[rank].fabric = 0; /* so that splits do not try again */
    return topology_set_domains(topology, false);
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
    const struct partition *nodes = &links->job->topology.nodes;
    links->multicast = (struct multicast){
        .job = links->job,
        .device = links->device,
        .transport = transport,
        .is_named = parse_filter_names(links->job->settings.transports, transport->name),
        .rank = nodes->local_rank_of[links->job->rank],
        .size = nodes->largest};
    const char *reason = links->flag_links ? "copy engines move the data"
                         : !links->domains_are_mapped
                             ? "some ranks of a node are linked by a network"
                         : nodes->count > 1 && (!partition_is_grid(nodes) || links->all_mapped ||
                                                nodes->largest > MAX_MULTICAST_NODE_RANKS)
                             ? "the ranks are on several nodes, which would all need the same 2 to "
                               "32 ranks and a network between them"
                             : NULL;
    if (reason)
        multicast_fall_back(&links->multicast, reason);
}

static const char *first_reason(const struct selection *selection)
{
    size_t i = 0;
    while (i + 1 < MAX_TRANSPORTS && !*selection->reasons[i].text)
        i++;
    return selection->reasons[i].text;
}

static chorale_status probe_transports(struct links *links)
{
    struct selection selection = {.allowed = links->allowed};
    struct probe_mapped probe;
    chorale_status status = probe_mapped_open(links->job, &probe);
    if (status == CHORALE_OK)
        status = try_transports(links, &selection, &probe);
    if (status == CHORALE_OK && topology_spans_fabric(&links->job->topology) &&
        !links->domains_are_mapped)
        status = fail(CHORALE_ERR_UNAVAILABLE,
                      "the ranks could not map their inboxes over NVLink, though they had passed "
                      "its trial; CHORALE_FABRIC=off uses the network%s%s",
                      *first_reason(&selection) ? ": " : "", first_reason(&selection));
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
    const struct topology *topology = &links->job->topology;
    return links->allowed[i] == parent->allowed[i] && !topology_spans_fabric(topology) &&
           (topology->nodes.count == 1 || !topology_spans_fabric(&parent->job->topology)) &&
           (parent->domains_are_mapped ||
            transports_begin_with_net(links->allowed, links->device)) &&
           !transports_find_multicast(links->allowed, links->device) &&
           lazy_links_are_possible(links);
}

static chorale_status inherit_transports(struct links *links, const struct parent_links *parent)
{
    struct job *job = links->job;
    const struct transport *network = NULL;
    memcpy(links->by_path, parent->links->by_path, sizeof links->by_path);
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
    net_close(links->spare_net);
    close_flag_links(links);
    close_mapped(links);
}
