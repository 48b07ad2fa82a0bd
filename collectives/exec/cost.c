#include "collectives/exec/cost.h"

#include "lib/topology/figures.h"

/* A block polls at most so many rows of packets at a time. */
#define POLLED_ROWS ((double)MIN_TILE_BYTES / CHORALE_PACKET_ROW_BYTES)

/* What one rank does in a call. Each pair of values is for receiving, and for sending. */
struct load {
    uint32_t rank;
    bool multicasts_packets, is_broadcast;
    double copied_bytes; /* half of all that it loads and stores */
    double lane_bytes, step_bytes;
    double shared_bytes; /* of those on lanes, what a CPU rank need not write again */
    double shared_us[2], network_us[2]; /* on the links that all its peers share */
    double wired_us;                    /* on the slowest link that only one peer uses */
    double polled_bytes;                /* of the largest part */
    uint32_t hops, network_hops, peers;
};

static double larger(double a, double b)
{
    return a > b ? a : b;
}

static double time_us(double bytes, double gb_s)
{
    return gb_s ? bytes / 1e3 / gb_s : 0;
}

/* Returns whether the peer is reached by a network. */
static bool add_lane(const struct inbox_layout *layout, uint32_t peer, bool sends, double bytes,
                     struct load *load)
{
    const struct link_costs *costs = &layout->costs;
    enum path_kind kind = topology_path(costs->topology, load->rank, peer).kind;
    bool is_network = costs->by_path[kind] && costs->by_path[kind]->net;
    double us = time_us(bytes, link_costs_between(costs, load->rank, peer).gb_s);
    if (is_network)
        load->network_us[sends] += us;
    else if (kind == PATH_NVLINK)
        load->wired_us = larger(load->wired_us, us);
    else
        load->shared_us[sends] += us;
    load->lane_bytes += bytes;
    return is_network;
}

static void add_crossings(const struct pcie_groups *groups, uint32_t from, uint32_t to,
                          double bytes, struct group_traffic *traffic)
{
    for (uint32_t level = 0; level < groups->levels; level++) {
        uint32_t size = groups->sizes[level];
        if (from / size == to / size)
            return;
        traffic->bytes[level][from / size][true] += bytes;
        traffic->bytes[level][to / size][false] += bytes;
    }
}

/* A rank touches each byte once, and it crosses the rank's link once: to be summed or after it has
 * been, or as the original or a copy. */
static void add_multicast(const struct inbox_layout *layout, const struct side *side, bool sends,
                          double bytes, struct load *load)
{
    bool is_summed = side->is_multicast && side->lane_class == LANES_UP;
    load->copied_bytes += bytes / 2;
    load->lane_bytes += bytes;
    load->shared_us[sends] +=
        time_us(bytes, layout->costs.worst.gb_s * (is_summed ? MULTICAST_SUM_SHARE : 1));
}

static void add_step(const struct inbox_layout *layout, const struct rank_table *table,
                     const struct plan_iter *iter, const struct step *step, struct load *load,
                     struct group_traffic *traffic)
{
    bool has_hop[2] = {false, false}, has_lanes = false;
    double largest = 0;
    for (struct cursor at = {0}; at.item < step->parts.items; at.item++) {
        double bytes = (double)step_part(iter, step, at.item).bytes;
        for (int sends = 0; sends < 2 && !step_skips_item(step, at, 0); sends++) {
            const struct side *side = sends ? &step->to : &step->from;
            if (side->is_multicast || (sends && side->count > 1 && load->multicasts_packets)) {
                add_multicast(layout, side, sends, bytes, load);
                has_hop[false] |= !sends;
                has_lanes = true;
                continue;
            }
            for (uint32_t i = 0, peers = 0; i < side_end_count(side, 1); i++) {
                struct move_end end = side_end(side, at, i);
                load->copied_bytes += end.kind == END_NOTHING ? 0 : bytes / 2;
                uint32_t peer = end.kind == END_LANE ? table->ranks[end.entry] : load->rank;
                if (peer == load->rank)
                    continue;
                has_hop[add_lane(layout, peer, sends, bytes, load)] |= !sends;
                has_lanes = true;
                load->shared_bytes += sends && peers++ ? bytes : 0;
                if (sends)
                    add_crossings(&layout->costs.groups, load->rank, peer, bytes, traffic);
            }
        }
        largest = larger(largest, bytes);
    }
    load->step_bytes += has_lanes ? largest : 0;
    load->polled_bytes = larger(load->polled_bytes, largest);
    load->network_hops += has_hop[true];
    load->hops += has_hop[false] && !has_hop[true];
}

/* Ranks on one GPU share its links, and CPU ranks their node's NIC. */
static double links_us(const struct inbox_layout *layout, const struct load *load)
{
    double shared_us = larger(load->shared_us[0], load->shared_us[1]);
    double network_us = larger(load->network_us[0], load->network_us[1]);
    uint32_t network_ranks = layout->on_gpu ? 1 : layout->costs.topology->nodes.largest;
    return larger(larger(shared_us, load->wired_us) * layout->gpu_ranks,
                  network_us * network_ranks);
}

static double core_gb_s(uint64_t message_bytes)
{
    return message_bytes > CORE_CACHED_BYTES ? CORE_UNCACHED_GB_S : CORE_GB_S;
}

static double core_us(const struct inbox_layout *layout, const struct load *load,
                      uint64_t message_bytes)
{
    double gb_s = core_gb_s(message_bytes);
    double saved_bytes = layout->has_shared_slots ? load->shared_bytes / 2 : 0;
    double slices = load->polled_bytes / layout->lanes[LANES_UP].slot_bytes;
    return load->hops * (CORE_HOP_US + CORE_PEER_US * load->peers) +
           larger(time_us(load->copied_bytes - saved_bytes, gb_s) +
                      slices * CORE_PEER_US * load->peers,
                  links_us(layout, load));
}

/* Each hop reads one entry of every sender, all at once. A broadcast overlaps writing and reading.
 */
static double ring_us(const struct load *load, uint64_t message_bytes)
{
    return RING_START_US + load->hops * (RING_HOP_US + RING_PEER_US * load->peers) +
           time_us(load->lane_bytes - load->shared_bytes,
                   load->is_broadcast ? core_gb_s(message_bytes) : RING_GB_S);
}

static double lanes_us(const struct inbox_layout *layout, const struct load *load, uint32_t blocks)
{
    double hop_us = LANE_HOP_US + LANE_SHARED_HOP_US * layout->gpu_ranks +
                    CROSSINGS_PER_PIECE * layout->costs.worst.hop_us;
    double copy_us =
        larger(time_us(load->copied_bytes, blocks * link_block_gb_s(&layout->costs.worst)),
               time_us(load->copied_bytes * layout->gpu_ranks, GPU_MEMORY_GB_S));
    return LANE_START_US + load->hops * hop_us + larger(copy_us, links_us(layout, load));
}

/* Packets have twice their payload's size. Their first rows move while the latency passes. */
static double packets_us(const struct inbox_layout *layout, const struct load *load,
                         uint32_t blocks)
{
    const struct link_cost *link = &layout->costs.worst;
    double rows = load->polled_bytes / blocks / CHORALE_PACKET_ROW_BYTES;
    double hop_us = PACKET_HOP_US + PACKET_PEER_US * load->peers +
                    PACKET_SHARED_HOP_US * layout->gpu_ranks +
                    larger(link->hop_us, link->poll_us * (rows < POLLED_ROWS ? rows : POLLED_ROWS));
    double latency_us = PACKET_START_US + larger(load->hops, 1) * hop_us;
    double blocks_us = time_us(load->step_bytes, blocks * PACKET_STEP_GB_S) +
                       time_us(load->lane_bytes, blocks * PACKET_BLOCK_GB_S);
    double bytes_us = larger(blocks_us, (link->poll_us ? 6 : 2) * links_us(layout, load));
    return larger(latency_us + bytes_us / 3, latency_us * 2 / 3 + bytes_us);
}

static double total_us(const struct inbox_layout *layout, const struct load *load,
                       uint64_t message_bytes, uint32_t blocks, bool as_packets)
{
    double network_us =
        load->network_hops * larger(layout->costs.network.hop_us, layout->costs.worst.hop_us);
    return network_us + (layout->on_gpu ? (as_packets ? packets_us : lanes_us)(layout, load, blocks)
                         : as_packets   ? ring_us(load, message_bytes)
                                        : core_us(layout, load, message_bytes));
}

double cost_of_plan_us(const struct inbox_layout *layout, const struct rank_table *table,
                       const struct plan *plan, const struct call *call,
                       struct group_traffic *traffic)
{
    const struct tiling tiling = inbox_tiling(layout, plan);
    const struct plan_iter iter = {plan, &tiling, call->extents, table->part_ranks, 0};
    struct load load = {table->rank, .peers = layout->costs.topology->domains.largest - 1};
    load.is_broadcast = single_hop_is_broadcast(call);
    load.multicasts_packets = call->multicast && call->as_packets;
    for (const struct step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        add_step(layout, table, &iter, step, &load, traffic);
    return total_us(layout, &load, plan->message_bytes, tiling.workers, call->as_packets) +
           (call->multicast ? MULTICAST_HOP_US : 0);
}

double cost_of_flat_plan_us(const struct inbox_layout *layout, const struct flat_plan *plan)
{
    double all = (double)plan->message_bytes, own = (double)plan->part_bytes;
    double gb_s = layout->costs.worst.gb_s * (plan->reduces ? MULTICAST_SUM_SHARE : 1);
    struct load load = {.copied_bytes = own + (plan->reduces + plan->broadcasts) * all,
                        .shared_us = {time_us(plan->reduces * own + plan->broadcasts * all, gb_s),
                                      time_us(plan->reduces * all + plan->broadcasts * own, gb_s)},
                        .hops = 2};
    return lanes_us(layout, &load, inbox_even_tiling(layout, plan->part_bytes, 0).workers) +
           MULTICAST_HOP_US;
}

double cost_of_group_traffic_us(const struct inbox_layout *layout,
                                const struct group_traffic *traffic)
{
    const struct link_costs *costs = &layout->costs;
    double slowest_us = 0;
    for (uint32_t level = 0; level < costs->groups.levels; level++) {
        uint32_t size = costs->groups.sizes[level];
        double gb_s = link_costs_between(costs, 0, size).gb_s;
        for (uint32_t group = 0; group < costs->topology->nodes.size / size; group++) {
            const double *bytes = traffic->bytes[level][group];
            slowest_us = larger(slowest_us, time_us(larger(bytes[0], bytes[1]), gb_s));
        }
    }
    return slowest_us;
}

double cost_of_transfers_us(const struct inbox_layout *layout, uint32_t rank,
                            const struct transfer *transfers, uint32_t count,
                            bool (*is_send)(const struct transfer *))
{
    struct load load = {rank, .peers = 1};
    uint64_t largest = 0;
    for (uint32_t i = 0; i < count; i++) {
        bool is_network =
            transfers[i].peer != rank && add_lane(layout, transfers[i].peer, is_send(&transfers[i]),
                                                  (double)transfers[i].bytes, &load);
        *(is_network ? &load.network_hops : &load.hops) = 1;
        load.copied_bytes += (double)transfers[i].bytes;
        largest = max_u64(largest, transfers[i].bytes);
    }
    load.polled_bytes = load.step_bytes = (double)largest;
    return total_us(layout, &load, largest, transfer_workers(&layout->transfers, largest),
                    !load.network_hops && transfer_is_packets(&layout->transfers, largest));
}
