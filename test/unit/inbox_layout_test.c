/* The lanes of sends and receives between GPUs. test/links/links_test.sh measures them. */
#include <criterion/criterion.h>

#include "collectives/exec/inbox_layout.h"

#define MAX_GPUS 8

static struct link_cost nvswitch_cost(struct path path)
{
    (void)path;
    return (struct link_cost){.hop_us = 2, .gb_s = 370};
}

static void expect_pair_lanes(uint32_t gpus, uint32_t slot_bytes, uint32_t depth)
{
    static const struct mapped_ops mapped;
    static const struct transport nvlink = {"nvlink", .serves_gpu = true, .cost = nvswitch_cost,
                                            .mapped = &mapped};
    struct job job = {.size = gpus, .ranks = calloc(gpus, sizeof *job.ranks)};
    struct device_summary devices[MAX_GPUS];
    cr_assert_eq(settings_load(&job.settings), CHORALE_OK);
    job.topology.places = calloc(gpus, sizeof(struct place));
    for (uint32_t rank = 0; rank < gpus; rank++) {
        job.ranks[rank].max_blocks = job.settings.max_blocks;
        job.topology.places[rank] = (struct place){.bus = 1 + rank, .nvswitch_gb_s = 450};
        devices[rank] = (struct device_summary){
            .process = rank, .multiprocessors = 132, .ordinal = (int32_t)rank, .uuid = {rank}};
    }
    cr_assert_eq(partition_build((uint64_t[MAX_GPUS]){0}, gpus, &job.topology.nodes), CHORALE_OK);
    cr_assert_eq(topology_set_domains(&job.topology, false), CHORALE_OK);
    struct inbox_layout layout;
    cr_assert_eq(inbox_layout_derive(&job, devices, &(struct device){0},
                                     (const struct transport *[]){&nvlink, NULL}, &layout),
                 CHORALE_OK);
    cr_assert_eq(layout.workers, 32);
    cr_assert_eq(layout.lanes[LANES_PAIR].slot_bytes, slot_bytes, "%u bytes",
                 layout.lanes[LANES_PAIR].slot_bytes);
    cr_assert_eq(layout.lanes[LANES_PAIR].depth, depth);
    topology_free(&job.topology);
    free(job.ranks);
}

/* A block's share of the link carries 68 KiB while a piece is fenced. */
Test(inbox_layout, a_piece_outlasts_its_fence_on_an_nvswitch)
{
    expect_pair_lanes(2, 128 * KIB, 4);
    expect_pair_lanes(8, 128 * KIB, 2);
}
