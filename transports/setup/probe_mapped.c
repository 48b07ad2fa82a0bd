#include "transports/setup/probe_mapped.h"

#include <stdlib.h>

#include "bootstrap/control/rounds.h"
#include "lib/fd.h"
#include "transports/setup/arena.h"

static bool mask_has(const struct probe_mapped *probe, const struct rank_mask *mask, uint32_t rank)
{
    uint32_t bit = probe->domains->local_rank_of[rank];
    return mask->bits[bit / 64] >> bit % 64 & 1;
}

static void mask_add(const struct probe_mapped *probe, struct rank_mask *mask, uint32_t rank)
{
    uint32_t bit = probe->domains->local_rank_of[rank];
    mask->bits[bit / 64] |= (uint64_t)1 << bit % 64;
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
    *probe = (struct probe_mapped){&job->topology.domains,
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

static chorale_status map_peer(struct links *links, const struct arena *arena, uint32_t peer,
                               int fd)
{
    if (fd >= 0)
        return arena_map_peer(links, arena, peer, fd);
    return fail(CHORALE_ERR_UNAVAILABLE, "%s %s", job_name(links->job, peer).text,
                job_can_pass_fds(links->job, peer) ? "cannot use it, and says why"
                                                   : "is on another host");
}

/* Each step sends one descriptor and takes one, so few are in flight. `own_fd` may be -1. */
static chorale_status map_peers(const struct probe_mapped *probe, const struct arena *arena,
                                int own_fd, struct links *links, struct skip_reason *reason,
                                struct rank_mask *mapped)
{
    struct job *job = links->job;
    const struct rank_mask *linked = &probe->linked[job->rank];
    uint32_t size = domain_size(probe, job->rank);
    chorale_status status = CHORALE_OK;
    for (uint32_t distance = 1; distance < size && status == CHORALE_OK; distance++) {
        uint32_t to = peer_at(probe, job->rank, distance);
        uint32_t from = peer_at(probe, job->rank, size - distance);
        if (!mask_has(probe, linked, to))
            status = round_send_fd(job, to, own_fd);
        if (status != CHORALE_OK || mask_has(probe, linked, from))
            continue;
        int fd;
        status = round_receive_fd(job, from, &fd);
        if (status == CHORALE_OK && own_fd >= 0 && note(reason, map_peer(links, arena, from, fd)))
            mask_add(probe, mapped, from);
        fd_close(&fd);
    }
    return status;
}

static void record_pairs(struct probe_mapped *probe)
{
    for (uint32_t rank = 0; rank < probe->domains->size; rank++) {
        for (uint32_t distance = 1; distance < domain_size(probe, rank); distance++) {
            uint32_t peer = peer_at(probe, rank, distance);
            if (mask_has(probe, &probe->mapped[rank], peer) &&
                mask_has(probe, &probe->mapped[peer], rank))
                mask_add(probe, &probe->linked[rank], peer);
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
    int fd = -1;
    if (!has_all_links(probe, job->rank) &&
        note(reason, transport_probe(arena->transport, links->device)) &&
        !note(reason, arena_create(links, arena, &fd)))
        fd_close(&fd);
    struct rank_mask mapped = {0};
    chorale_status status = map_peers(probe, arena, fd, links, reason, &mapped);
    fd_close(&fd);
    if (status == CHORALE_OK)
        status = round_allgather(job, &mapped, sizeof mapped, probe->mapped);
    if (status == CHORALE_OK)
        record_pairs(probe);
    link_pairs(probe, arena, links);
    return status;
}
