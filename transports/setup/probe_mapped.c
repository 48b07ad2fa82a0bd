#include "transports/setup/probe_mapped.h"

#include <stdlib.h>

#include "bootstrap/control/rounds.h"
#include "lib/device/store_trial.h"
#include "lib/fd.h"
#include "transports/setup/arena.h"
#include "transports/setup/pair_trial.h"

static bool mask_has(const struct probe_mapped *probe, const struct rank_mask *mask, uint32_t rank)
{
    uint32_t bit = probe->domains->local_rank_of[rank];
    return mask->bits[bit / 64] >> bit % 64 & 1;
}

static void mask_flip(const struct probe_mapped *probe, struct rank_mask *mask, uint32_t rank)
{
    uint32_t bit = probe->domains->local_rank_of[rank];
    mask->bits[bit / 64] ^= (uint64_t)1 << bit % 64;
}

static uint32_t domain_size(const struct probe_mapped *probe, uint32_t rank)
{
    return partition_group_size(probe->domains, probe->domains->group_of[rank]);
}

/* The rank so many places further round its domain. */
static uint32_t peer_at(const struct probe_mapped *probe, uint32_t rank, uint32_t distance)
{
    const struct partition *domains = probe->domains;
    return partition_rank_at(domains, domains->group_of[rank],
                             (domains->local_rank_of[rank] + distance) % domain_size(probe, rank));
}

chorale_status probe_mapped_open(const struct job *job, struct probe_mapped *probe)
{
    *probe = (struct probe_mapped){&job->topology.domains, transports_are_by_cost(&job->settings),
                                   .linked = calloc(2 * (size_t)job->size, sizeof *probe->linked)};
    if (!probe->linked)
        return fail_memory("the table of links");
    probe->mapped = probe->linked + job->size;
    return CHORALE_OK;
}

void probe_mapped_close(struct probe_mapped *probe)
{
    free(probe->linked);
}

static bool has_all_links(const struct probe_mapped *probe, uint32_t rank)
{
    for (uint32_t distance = 1; distance < domain_size(probe, rank); distance++)
        if (!mask_has(probe, &probe->linked[rank], peer_at(probe, rank, distance)))
            return false;
    return true;
}

bool probe_mapped_is_complete(const struct probe_mapped *probe)
{
    for (uint32_t rank = 0; rank < probe->domains->size; rank++)
        if (!has_all_links(probe, rank))
            return false;
    return true;
}

/* Returns whether the status is good. The first reason is kept. */
static bool note(struct skip_reason *reason, chorale_status status)
{
    if (status != CHORALE_OK && !*reason->text)
        text_append(reason->text, sizeof reason->text, "%s", chorale_last_error());
    reason->is_unexpected |= status != CHORALE_OK;
    return status == CHORALE_OK;
}

/* Whether the pair is yet to be linked, and no later transport in the list would be faster. */
static bool is_wanted(const struct probe_mapped *probe, const struct links *links,
                      const struct transport *transport, uint32_t a, uint32_t b)
{
    if (mask_has(probe, &probe->linked[a], b))
        return false;
    const struct transport *const *rest = links->allowed;
    while (rest && *rest && *rest != transport)
        rest++;
    return !rest || !*rest ||
           transports_pick(rest, links->device, topology_path(&links->job->topology, a, b),
                           probe->picks_by_cost) == transport;
}

static chorale_status map_peer(struct links *links, const struct arena *arena, uint32_t peer,
                               const struct arena_handle *handle)
{
    if (handle->fd >= 0 || handle->is_in_fabric)
        return arena_map_peer(links, arena, peer, handle);
    bool could = job_can_pass_fds(links->job, peer) || topology_spans_fabric(&links->job->topology);
    return fail(CHORALE_ERR_UNAVAILABLE, "%s %s", job_name(links->job, peer).text,
                could ? "cannot use it, and says why" : "is on another host");
}

/* Each step sends one handle and takes one, so few descriptors are in flight. */
static chorale_status map_peers(const struct probe_mapped *probe, const struct arena *arena,
                                const struct arena_handle *own, struct links *links,
                                struct skip_reason *reason, struct rank_mask *mapped)
{
    struct job *job = links->job;
    uint32_t size = domain_size(probe, job->rank);
    chorale_status status = CHORALE_OK;
    for (uint32_t distance = 1; distance < size && status == CHORALE_OK; distance++) {
        uint32_t to = peer_at(probe, job->rank, distance);
        uint32_t from = peer_at(probe, job->rank, size - distance);
        if (is_wanted(probe, links, arena->transport, job->rank, to))
            status = round_send(job, to, own->fd, own, sizeof *own);
        if (status != CHORALE_OK || !is_wanted(probe, links, arena->transport, job->rank, from))
            continue;
        struct arena_handle theirs = {0};
        int fd;
        status = round_receive(job, from, &fd, &theirs, sizeof theirs);
        theirs.fd = fd;
        if (status == CHORALE_OK && (own->fd >= 0 || own->is_in_fabric) &&
            note(reason, map_peer(links, arena, from, &theirs)))
            mask_flip(probe, mapped, from);
        fd_close(&fd);
    }
    return status;
}

static bool is_mapped_both_ways(const struct probe_mapped *probe, uint32_t a, uint32_t b)
{
    return mask_has(probe, &probe->mapped[a], b) && mask_has(probe, &probe->mapped[b], a);
}

/* Lists the peers with which a rank tries its mappings, and returns their number. */
static uint32_t list_trials(const struct probe_mapped *probe, const struct links *links,
                            const struct transport *transport, uint32_t rank,
                            uint32_t peers[MAX_TRIAL_STORES])
{
    uint32_t count = 0;
    for (uint32_t distance = 1; distance < domain_size(probe, rank); distance++) {
        uint32_t peer = peer_at(probe, rank, distance);
        if (is_mapped_both_ways(probe, rank, peer) &&
            pair_trial_is_due(links->job, transport, rank, peer))
            peers[count++] = peer;
    }
    return count;
}

/* Takes the pairs that fail out of the table of mappings. */
static chorale_status run_trials(struct probe_mapped *probe, const struct arena *arena,
                                 struct links *links, struct skip_reason *reason)
{
    struct job *job = links->job;
    uint32_t peers[MAX_TRIAL_STORES], count = 0;
    for (uint32_t rank = 0; rank < job->size && !count; rank++)
        count = list_trials(probe, links, arena->transport, rank, peers);
    if (!count)
        return CHORALE_OK;
    count = list_trials(probe, links, arena->transport, job->rank, peers);
    bool has_stored = note(reason, pair_trial_store(links, peers, count));
    chorale_status status = round_allgather(job, NULL, 0, NULL);
    struct rank_mask mapped = probe->mapped[job->rank];
    for (uint32_t i = 0; i < count && status == CHORALE_OK; i++)
        if (!has_stored || !note(reason, pair_trial_check(links, arena, peers[i])))
            mask_flip(probe, &mapped, peers[i]);
    return status == CHORALE_OK ? round_allgather(job, &mapped, sizeof mapped, probe->mapped)
                                : status;
}

static void record_pairs(struct probe_mapped *probe, const struct transport *transport,
                         struct links *links)
{
    for (uint32_t rank = 0; rank < probe->domains->size; rank++) {
        for (uint32_t distance = 1; distance < domain_size(probe, rank); distance++) {
            uint32_t peer = peer_at(probe, rank, distance);
            if (!is_mapped_both_ways(probe, rank, peer))
                continue;
            mask_flip(probe, &probe->linked[rank], peer);
            links->by_path[topology_path(&links->job->topology, rank, peer).kind] = transport;
        }
    }
}

/* Keeps the mappings whose opposite has succeeded too. */
static void link_pairs(const struct probe_mapped *probe, struct arena *arena, struct links *links)
{
    uint32_t rank = links->job->rank;
    bool is_used = false;
    for (uint32_t distance = 1; distance < domain_size(probe, rank); distance++) {
        uint32_t peer = peer_at(probe, rank, distance);
        if (links->peers[peer].transport)
            continue;
        if (!mask_has(probe, &probe->linked[rank], peer)) {
            arena_unmap_peer(links, arena->transport, peer);
            continue;
        }
        is_used = true;
        links->peers[peer].transport = arena->transport;
        arena_link_peer(links, arena, peer);
    }
    if (!is_used)
        arena_release(links, arena);
}

chorale_status probe_mapped_try(struct probe_mapped *probe, struct arena *arena,
                                struct links *links, struct skip_reason *reason)
{
    struct job *job = links->job;
    bool is_needed = false;
    for (uint32_t distance = 1; distance < domain_size(probe, job->rank); distance++)
        is_needed |= is_wanted(probe, links, arena->transport, job->rank,
                               peer_at(probe, job->rank, distance));
    struct arena_handle own = {.fd = -1};
    if (is_needed && note(reason, transport_probe(arena->transport, links->device)))
        note(reason, arena_create(links, arena, &own));
    struct rank_mask mapped = {0};
    chorale_status status = map_peers(probe, arena, &own, links, reason, &mapped);
    fd_close(&own.fd);
    if (status == CHORALE_OK)
        status = round_allgather(job, &mapped, sizeof mapped, probe->mapped);
    if (status == CHORALE_OK && arena->transport->mapped->needs_trial)
        status = run_trials(probe, arena, links, reason);
    if (status == CHORALE_OK)
        record_pairs(probe, arena->transport, links);
    link_pairs(probe, arena, links);
    return status;
}
