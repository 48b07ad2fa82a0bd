#include "collectives/exec/link_costs.h"

#include <chorale/device/detail/packet.h>
#include <string.h>

#include "lib/topology/figures.h"

struct link_cost link_costs_between(const struct link_costs *costs, uint32_t a, uint32_t b)
{
    struct path path = topology_path(costs->topology, a, b);
    const struct transport *transport = costs->by_path[path.kind];
    return a != b && transport ? transport->cost(path) : (struct link_cost){0};
}

static void take_worse(struct link_cost cost, struct link_cost *worst)
{
    worst->hop_us = cost.hop_us > worst->hop_us ? cost.hop_us : worst->hop_us;
    worst->poll_us = cost.poll_us > worst->poll_us ? cost.poll_us : worst->poll_us;
    worst->gb_s = cost.gb_s && (!worst->gb_s || cost.gb_s < worst->gb_s) ? cost.gb_s : worst->gb_s;
    worst->has_slow_loads |= cost.has_slow_loads;
}

/* The pairs of CPU ranks are all alike, so one of each domain stands for them. */
static uint32_t ranks_to_visit(const struct topology *topology, uint32_t domain)
{
    uint32_t size = partition_group_size(&topology->domains, domain);
    return topology->places ? size : (uint32_t)min_u64(size, 2);
}

void link_costs_derive(const struct topology *topology, const struct transport *const *by_path,
                       struct link_costs *costs)
{
    const struct partition *domains = &topology->domains;
    *costs = (struct link_costs){topology, .groups = pcie_groups_find(topology)};
    memcpy(costs->by_path, by_path, sizeof costs->by_path);
    if (by_path[PATH_NETWORK])
        costs->network = by_path[PATH_NETWORK]->cost((struct path){.kind = PATH_NETWORK});
    for (uint32_t domain = 0; domain < domains->count; domain++)
        for (uint32_t a = 1; a < ranks_to_visit(topology, domain); a++)
            for (uint32_t b = 0; b < a; b++)
                take_worse(link_costs_between(costs, partition_rank_at(domains, domain, a),
                                              partition_rank_at(domains, domain, b)),
                           &costs->worst);
}

/* Every rate is then in proportion to the slot's, so any rate gives the same choice. */
static struct path typical_path(enum path_kind kind)
{
    bool is_pcie = kind >= PATH_PCIE_SWITCH && kind <= PATH_SOCKETS;
    return (struct path){kind, is_pcie ? 32 : 0, is_pcie ? 32 : 0};
}

void link_costs_expect(const struct job *job, const struct device *device,
                       const struct transport *const *allowed, struct link_costs *costs)
{
    const struct transport *by_path[PATH_KINDS];
    for (enum path_kind kind = 0; kind < PATH_KINDS; kind++)
        by_path[kind] = transports_pick(allowed, device, typical_path(kind),
                                        transports_are_by_cost(&job->settings));
    link_costs_derive(&job->topology, by_path, costs);
}

uint64_t link_packet_limit_bytes(const struct link_cost *link)
{
    double saved_us = LANE_START_US + CROSSINGS_PER_PIECE * link->hop_us;
    return link->poll_us ? (uint64_t)(saved_us / link->poll_us) * CHORALE_PACKET_ROW_BYTES
                         : UINT64_MAX;
}

double link_block_gb_s(const struct link_cost *link)
{
    return link->poll_us ? HOST_MEMORY_BLOCK_GB_S : LANE_BLOCK_GB_S;
}

/* A block copies each byte that it sends, and each that it receives. */
uint32_t link_blocks_to_fill(const struct link_cost *link)
{
    uint64_t blocks = (uint64_t)(3 * link->gb_s / link_block_gb_s(link)) + 1;
    return link->gb_s ? (uint32_t)round_up(blocks, 4) : UINT32_MAX;
}

uint64_t link_fence_bytes(const struct link_cost *link)
{
    return (uint64_t)(CROSSINGS_PER_PIECE * link->hop_us * 1e3 * link->gb_s);
}

/* A slot is filled, announced, drained and given back. Each of those takes about a hop. */
uint64_t link_window_bytes(const struct link_cost *link)
{
    return (uint64_t)(4 * (LANE_HOP_US + CROSSINGS_PER_PIECE * link->hop_us) * 1e3 * link->gb_s);
}
