#include "transports/setup/probe_mapped.h"

#include <stdlib.h>

#include "bootstrap/control/control.h"

static bool places_has(const struct rank_mask *places, uint32_t place)
{
    return places->bits[place / 64] >> place % 64 & 1;
}

static void places_add(struct rank_mask *places, uint32_t place)
{
    places->bits[place / 64] |= (uint64_t)1 << place % 64;
}

chorale_status probe_mapped_open(const struct job *job, struct probe_mapped *probe_mapped)
{
    *probe_mapped =
        (struct probe_mapped){.linked = calloc(2 * (size_t)job->size, sizeof(struct rank_mask))};
    if (!probe_mapped->linked)
        return fail_memory("the table of links");
    probe_mapped->mapped = probe_mapped->linked + job->size;
    for (uint32_t rank = 0; rank < job->size; rank++)
        places_add(&probe_mapped->linked[rank], job->topology.node_rank_of[rank]);
    return CHORALE_OK;
}

void probe_mapped_close(struct probe_mapped *probe_mapped)
{
    free(probe_mapped->linked);
}

static bool is_served(const struct probe_mapped *probe_mapped, const struct topology *topology,
                      uint32_t rank)
{
    for (uint32_t place = 0; place < topology_node_size(topology, topology->node_of[rank]); place++)
        if (!places_has(&probe_mapped->linked[rank], place))
            return false;
    return true;
}

bool probe_mapped_is_complete(const struct probe_mapped *probe_mapped,
                              const struct topology *topology)
{
    for (uint32_t rank = 0; rank < topology->size; rank++)
        if (!is_served(probe_mapped, topology, rank))
            return false;
    return true;
}

/* The board comes after the inboxes. */
static size_t board_offset(const struct links *links)
{
    const struct topology *topology = &links->job->topology;
    return (topology_node_size(topology, topology->node_of[links->job->rank]) - 1) *
           links->needs.box_bytes;
}

static size_t arena_bytes(const struct links *links)
{
    return board_offset(links) + links->needs.shared_slots_bytes;
}

/* An arena has no inbox for its owner. */
static size_t inbox_offset(const struct links *links, uint32_t owner_place, uint32_t writer_place)
{
    return (writer_place - (writer_place > owner_place)) * links->needs.box_bytes;
}

/* The first one is kept. */
static void note_obstacle(struct skip_reason *obstacle)
{
    if (!*obstacle->reason)
        text_append(obstacle->reason, sizeof obstacle->reason, "%s", chorale_last_error());
    obstacle->is_surprise = true;
}

static chorale_status map_peer(const struct transport *transport, struct links *links,
                               uint32_t peer)
{
    const uint32_t *node_rank_of = links->job->topology.node_rank_of;
    int fd = -1;
    chorale_status status = control_fetch(links->job, peer, &fd);
    if (status == CHORALE_OK)
        status = transport->mapped->map(
            links->device, fd, arena_bytes(links),
            inbox_offset(links, node_rank_of[peer], node_rank_of[links->job->rank]),
            links->needs.box_bytes, &links->peers[peer].outbox);
    if (status == CHORALE_OK && links->needs.shared_slots_bytes)
        status = transport->mapped->map(links->device, fd, arena_bytes(links), board_offset(links),
                                        links->needs.shared_slots_bytes, &links->peers[peer].board);
    fd_close(&fd);
    return status;
}

void probe_mapped_unmap(const struct transport *transport, const struct device *device,
                        struct peer_link *entry)
{
    transport->mapped->release(device, &entry->outbox);
    transport->mapped->release(device, &entry->board);
}

static struct rank_mask map_peers(const struct probe_mapped *probe_mapped,
                                  const struct transport *transport, struct links *links,
                                  struct skip_reason *obstacle)
{
    const struct topology *topology = &links->job->topology;
    uint32_t rank = links->job->rank, node = topology->node_of[rank];
    struct rank_mask mapped = {0};
    for (uint32_t place = 0; place < topology_node_size(topology, node); place++) {
        if (places_has(&probe_mapped->linked[rank], place))
            continue;
        if (map_peer(transport, links, topology_rank_at(topology, node, place)) == CHORALE_OK)
            places_add(&mapped, place);
        else
            note_obstacle(obstacle);
    }
    return mapped;
}

static void record_pairs(struct probe_mapped *probe_mapped, const struct topology *topology)
{
    for (uint32_t rank = 0; rank < topology->size; rank++) {
        uint32_t node = topology->node_of[rank];
        for (uint32_t place = 0; place < topology_node_size(topology, node); place++) {
            uint32_t peer = topology_rank_at(topology, node, place);
            if (places_has(&probe_mapped->mapped[rank], place) &&
                places_has(&probe_mapped->mapped[peer], topology->node_rank_of[rank]))
                places_add(&probe_mapped->linked[rank], place);
        }
    }
}

/* Keeps the mappings whose opposite succeeded too. */
static void settle(const struct probe_mapped *probe_mapped, struct arena *arena,
                   struct links *links)
{
    const struct topology *topology = &links->job->topology;
    uint32_t rank = links->job->rank, node = topology->node_of[rank];
    bool used = false;
    for (uint32_t place = 0; place < topology_node_size(topology, node); place++) {
        uint32_t peer = topology_rank_at(topology, node, place);
        struct peer_link *entry = &links->peers[peer];
        if (peer == rank || entry->transport)
            continue;
        if (!places_has(&probe_mapped->linked[rank], place)) {
            probe_mapped_unmap(arena->transport, links->device, entry);
            continue;
        }
        used = true;
        entry->transport = arena->transport;
        entry->link =
            (struct chorale_link){.inbox = arena->region.address +
                                           inbox_offset(links, topology->node_rank_of[rank], place),
                                  .outbox = entry->outbox.address,
                                  .peer = peer};
    }
    if (!used)
        arena->transport->mapped->release(links->device, &arena->region);
    else if (links->needs.shared_slots_bytes)
        links->board = arena->region.address + board_offset(links);
}

static bool create_arena(struct arena *arena, struct links *links, struct skip_reason *obstacle,
                         int *fd)
{
    chorale_status status = transport_probe(arena->transport, links->device);
    if (status == CHORALE_OK)
        status =
            arena->transport->mapped->create(links->device, arena_bytes(links), &arena->region, fd);
    if (status != CHORALE_OK)
        note_obstacle(obstacle);
    return status == CHORALE_OK;
}

chorale_status probe_mapped_try(struct probe_mapped *probe_mapped, struct arena *arena,
                                struct links *links, struct skip_reason *obstacle)
{
    struct job *job = links->job;
    int fd = -1;
    bool offering = !is_served(probe_mapped, &job->topology, job->rank) &&
                    create_arena(arena, links, obstacle, &fd);
    control_publish(job->control, offering ? fd : -1);
    chorale_status status = rendezvous_allgather(&job->rendezvous, NULL, 0, NULL);
    struct rank_mask mapped = {0};
    if (status == CHORALE_OK && offering)
        mapped = map_peers(probe_mapped, arena->transport, links, obstacle);
    if (status == CHORALE_OK)
        status =
            rendezvous_allgather(&job->rendezvous, &mapped, sizeof mapped, probe_mapped->mapped);
    control_publish(job->control, -1);
    fd_close(&fd);
    if (status == CHORALE_OK)
        record_pairs(probe_mapped, &job->topology);
    settle(probe_mapped, arena, links);
    return status;
}
