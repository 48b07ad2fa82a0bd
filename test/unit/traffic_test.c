/* What the real plans and layouts put on the network, in made-up jobs of 8 GPUs on each node. */
#include <criterion/criterion.h>
#include <stdio.h>

#include "perf/simulation/traffic.h"
#include "transports/core/net_conn.h"

static const uint32_t node_counts[] = {2, 3, 16, 100, 128, 2048};
static const enum collective collectives[] = {ALLREDUCE, ALLGATHER, REDUCE_SCATTER, ALLTOALL};

static void open_gpu_nodes(uint32_t nodes, struct cluster *cluster)
{
    cluster_open((struct cluster_shape){nodes, 8, .on_gpu = true}, cluster);
}

/* Checks the first and the last rank of every job, in every collective. */
static void check_traffic(uint64_t (*call_bytes)(uint32_t ranks),
                          void (*check)(struct traffic, const char *name))
{
    for (size_t n = 0; n < LENGTH(node_counts); n++) {
        struct cluster cluster;
        open_gpu_nodes(node_counts[n], &cluster);
        uint32_t ranks = cluster.job.size;
        for (size_t i = 0; i < 2 * LENGTH(collectives); i++) {
            struct rank_call call;
            char name[96];
            rank_call_open(&cluster, i % 2 * (ranks - 1), collectives[i / 2], call_bytes(ranks),
                           &call);
            snprintf(name, sizeof name, "%s on rank %u of %u",
                     collective_traits[collectives[i / 2]].name, call.rank, ranks);
            struct traffic traffic = traffic_count(&call);
            cr_assert(traffic.pieces || call.rank, "%s uses no network", name);
            check(traffic, name);
            rank_call_close(&call);
        }
        cluster_close(&cluster);
    }
}

static uint64_t eight_gib(uint32_t ranks)
{
    (void)ranks;
    return 8 * GIB;
}

static void check_pieces_are_large(struct traffic traffic, const char *name)
{
    cr_expect_geq(traffic.smallest_inner_piece_bytes, 128 * KIB, "%s has a piece of %u bytes", name,
                  traffic.smallest_inner_piece_bytes);
    cr_expect_geq(traffic.largest_piece_bytes, 128 * KIB, "%s has no piece above %u bytes", name,
                  traffic.largest_piece_bytes);
}

Test(traffic, large_call_sends_pieces_of_128_kib_or_more_until_a_lanes_last)
{
    check_traffic(eight_gib, check_pieces_are_large);
}

static uint64_t one_float_each(uint32_t ranks)
{
    return sizeof(float) * ranks;
}

static uint64_t one_mib(uint32_t ranks)
{
    (void)ranks;
    return MIB;
}

static void check_one_piece_on_each_lane(struct traffic traffic, const char *name)
{
    cr_expect_leq(traffic.most_lane_pieces, 1, "%s sends %u pieces on one lane", name,
                  traffic.most_lane_pieces);
}

Test(traffic, small_call_sends_one_message_to_a_peer_at_each_level_and_in_each_direction)
{
    check_traffic(one_float_each, check_one_piece_on_each_lane);
    check_traffic(one_mib, check_one_piece_on_each_lane);
}

/* Links stay, so this adds up all that a program with every size of alltoall would make. A peer has
 * an inbox and an outbox of each kind, and the rank has one box for its lane to itself. */
Test(traffic, alltoall_on_1024_ranks_takes_at_most_512_mib_of_network_memory)
{
    struct cluster cluster;
    open_gpu_nodes(128, &cluster);
    uint64_t peers[LINK_KINDS] = {0}, total_bytes = 0;
    for (uint64_t bytes = 4 * KIB; bytes <= 16 * GIB; bytes *= 2) {
        struct rank_call call;
        rank_call_open(&cluster, 0, ALLTOALL, bytes, &call);
        peers[call.kind] = max_u64(peers[call.kind], traffic_count(&call).peers);
        rank_call_close(&call);
    }
    cr_assert_eq(peers[LINK_EXCHANGES], 1024 - 8);
    for (uint32_t kind = 0; kind < LINK_KINDS; kind++)
        if (peers[kind])
            total_bytes += (2 * peers[kind] + 1) *
                           round_up(cluster.layout.net.boxes[kind].bytes + BOX_TAIL_BYTES, 4 * KIB);
    cr_expect_leq(total_bytes, 512 * MIB, "it takes %.0f MiB", (double)total_bytes / MIB);
    cluster_close(&cluster);
}

static uint32_t first_peer_on_another_node(const struct rank_call *call)
{
    const struct step *step = call->plan.steps;
    while (!step->to.packs && step->to.count != call->cluster->job.size)
        step++;
    for (struct cursor at = {0, 0};; at.item++) {
        uint32_t peer = call->planner.rank_table.ranks[side_end(&step->to, at, 0).entry];
        if (!cluster_shares_node(call->cluster, call->rank, peer))
            return peer;
    }
}

Test(traffic, nodes_start_an_alltoall_with_different_receivers)
{
    enum { NODES = 16 };
    struct cluster cluster;
    open_gpu_nodes(NODES, &cluster);
    for (uint64_t bytes = 4 * KIB; bytes <= GIB; bytes *= 512) {
        for (uint32_t node = 0; node < NODES; node++) {
            struct rank_call call;
            rank_call_open(&cluster, 8 * node, ALLTOALL, bytes, &call);
            cr_expect_eq(first_peer_on_another_node(&call) / 8, (node + 1) % NODES);
            rank_call_close(&call);
        }
    }
    cluster_close(&cluster);
}

Test(traffic, piece_fits_its_slot_at_every_size)
{
    static const struct cluster_shape shapes[] = {{2, 8, true},   {3, 5, false},  {9, 1, true},
                                                  {100, 8, true}, {73, 1, false}, {16, 32, true}};
    for (size_t n = 0; n < LENGTH(shapes); n++) {
        struct cluster cluster;
        cluster_open(shapes[n], &cluster);
        for (uint64_t bytes = 4 * cluster.job.size; bytes < 256 * MIB; bytes += bytes / 2) {
            for (size_t i = 0; i < LENGTH(collectives); i++) {
                struct rank_call call;
                rank_call_open(&cluster, 0, collectives[i], bytes, &call);
                cr_expect_leq(traffic_count(&call).largest_piece_bytes,
                              cluster.layout.net.plan_lanes[call.kind][LANES_UP].slot_bytes,
                              "%s of %lu bytes on %u ranks", collective_traits[collectives[i]].name,
                              bytes, cluster.job.size);
                rank_call_close(&call);
            }
        }
        cluster_close(&cluster);
    }
}

Test(traffic, single_node_on_a_network_takes_memory_for_a_team_and_not_for_each_peer)
{
    struct cluster cluster;
    cluster_open((struct cluster_shape){1, 64, false}, &cluster);
    struct net_layout layout;
    net_layout_derive(&cluster.job, 1, &layout);
    uint64_t total_bytes = 2 * net_box_bytes(&layout.boxes[LINK_HIERARCHY]) * 63;
    cr_expect_leq(total_bytes, 64 * MIB, "it takes %.0f MiB", (double)total_bytes / MIB);
    cluster_close(&cluster);
}
