/* Prints the settings that give a CPU rank the network pieces of a GPU rank, and as many of them in
 * flight. The GPU rank is on one of two nodes of 8, and the sizes are those of a rank's traffic. */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include "perf/simulation/arguments.h"
#include "perf/simulation/traffic.h"

static const struct cluster_shape shape = {.nodes = 2, .node_ranks = 8, .on_gpu = true};

static void print_settings(uint32_t piece_bytes, uint32_t depth)
{
    printf("CHORALE_SLOT_BYTES=%u CHORALE_DEPTH=%u\n", piece_bytes, depth);
}

/* A CPU rank has one lane in place of one for each worker. */
static void print_for_transfer(const struct cluster *cluster, uint64_t bytes)
{
    struct transfer_layout layout = cluster->layout.transfers;
    layout.net = &cluster->layout.net.transfers;
    struct transfer_path path = transfer_path_of(&layout, &(struct chorale_link){0}, bytes);
    print_settings(path.lanes.slot_bytes, path.workers * path.lanes.depth);
}

/* Each NIC of a node carries its share of the message. */
static void print_for_collective(const struct cluster *cluster, enum collective collective,
                                 uint64_t bytes)
{
    struct rank_call call;
    rank_call_open(cluster, 0, collective, bytes * shape.node_ranks, &call);
    print_settings(traffic_count(&call).largest_piece_bytes,
                   cluster->layout.net.plan_lanes[call.kind][LANES_UP].depth);
    rank_call_close(&call);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: gpu-pieces COLLECTIVE|sendrecv BYTES");
    struct cluster cluster;
    cluster_open(shape, &cluster);
    if (strcmp(argv[1], "sendrecv") == 0)
        print_for_transfer(&cluster, argument_bytes(argv[2]));
    else
        print_for_collective(&cluster, argument_collective(argv[1]), argument_bytes(argv[2]));
    cluster_close(&cluster);
    return 0;
}
