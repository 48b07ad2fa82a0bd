/* The choices that are made for each machine of test/machines, and for pairs that fail their trial.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/driver/fixture.h"

#define MIB ((size_t)1 << 20)

static void set_up(void)
{
    fixture_open();
    unsetenv("CHORALE_PACKET_BYTES");
    unsetenv("CHORALE_SLOT_BYTES");
    setenv("MOCK_MULTIPROCESSORS", "132", 1);
}

TestSuite(machines, .init = set_up, .timeout = 60);

static void join_on(const char *machine, const char *transports)
{
    char path[64];
    snprintf(path, sizeof path, "test/machines/%s", machine);
    setenv("CHORALE_TOPOLOGY_FILE", path, 1);
    fixture_join(MOCK_GPUS, transports);
}

static void expect_pair(int a, int b, const char *transport)
{
    const char *used;
    SUCCEEDS(chorale_comm_transport(fixture.comms[a], b, &used));
    cr_assert_str_eq(used, transport, "rank %d reaches %d by %s", a, b, used);
    SUCCEEDS(chorale_comm_transport(fixture.comms[b], a, &used));
    cr_assert_str_eq(used, transport, "rank %d reaches %d by %s", b, a, used);
}

static void *buffer_of(int rank)
{
    static void *buffers[MOCK_GPUS];
    if (!buffers[rank])
        SUCCEEDS(chorale_mem_alloc(CHORALE_MEM_DEVICE, rank, 256 * MIB, &buffers[rank]));
    return buffers[rank];
}

static chorale_status allreduce(int rank, size_t bytes, chorale_type type)
{
    return chorale_allreduce(buffer_of(rank), buffer_of(rank), bytes / chorale_type_bytes(type),
                             type, CHORALE_SUM, fixture.comms[rank], NULL);
}

/* The mock runs no kernel, so one rank may make a call alone. */
static void expect_launch(size_t bytes, chorale_type type, const char *kernel, unsigned blocks)
{
    SUCCEEDS(allreduce(0, bytes, type));
    struct mock_launch launch = mock_last_launch(0);
    cr_assert_str_eq(launch.kernel + strlen("chorale_"), kernel, "%zu bytes took %s", bytes,
                     launch.kernel);
    cr_assert_eq(launch.blocks, blocks, "%zu bytes took %u blocks", bytes, launch.blocks);
}

static double predicted_gb_s(chorale_type type)
{
    double seconds;
    SUCCEEDS(chorale_group_begin());
    SUCCEEDS(allreduce(0, 256 * MIB, type));
    SUCCEEDS(chorale_group_estimate(&seconds));
    SUCCEEDS(chorale_group_discard());
    return 256.0 * MIB / seconds / 1e9;
}

static void expect_near(double got, double wanted)
{
    cr_assert(got > 0.95 * wanted && got <= 1.001 * wanted, "%.2f, not %.2f", got, wanted);
}

Test(machines, an_nvswitch_gets_flat_plans_on_all_blocks)
{
    join_on("nvswitch", NULL);
    fixture_expect_transport("cuda_ipc");
    expect_launch(256, CHORALE_FLOAT32, "packet_sums_8", 1);
    expect_launch(MIB / 2, CHORALE_FLOAT32, "common_packets_8", 32);
    expect_launch(64 * MIB, CHORALE_FLOAT32, "intranode_8", 32);
    expect_near(predicted_gb_s(CHORALE_FLOAT32), 370 / 1.75);
    cr_assert_eq(fixture_count_in_log("chorale"), 0);
}

/* Host memory carries 16 GB/s. Floats cross between the sockets once each way. A half type's
 * four inputs of each part cross, and then the result. A flat plan would take 4 times the message.
 */
Test(machines, pcie_gets_host_memory_between_sockets_and_few_crossings)
{
    join_on("pcie", NULL);
    expect_pair(0, 1, "cuda_ipc");
    expect_pair(0, 3, "cuda_ipc");
    expect_pair(3, 4, "staged");
    expect_launch(256, CHORALE_FLOAT32, "packet_sums_8", 1);
    expect_launch(64 * MIB, CHORALE_FLOAT32, "pipeline", 8);
    cr_assert_gt(predicted_gb_s(CHORALE_FLOAT32), 16.0 / 2);
    expect_near(predicted_gb_s(CHORALE_BFLOAT16), 16.0 / 2.5);
    cr_assert_eq(fixture_count_in_log("chorale"), 0);
}

Test(machines, a_list_of_transports_overrides_their_costs)
{
    join_on("pcie", "cuda_ipc,staged");
    expect_pair(3, 4, "cuda_ipc");
}

Test(machines, settings_override_the_model)
{
    setenv("CHORALE_MAX_BLOCKS", "7", 1);
    setenv("CHORALE_PACKET_BYTES", "16M", 1);
    setenv("CHORALE_ONE_SHOT_BYTES", "1M", 1);
    join_on("nvswitch", NULL);
    expect_launch(MIB, CHORALE_FLOAT32, "packet_sums_8", 7);
}

/* Should the larger have to run by itself after all, its rows would be too many to count. */
Test(machines, only_calls_of_under_16_mib_are_fused)
{
    setenv("CHORALE_PACKET_BYTES", "64M", 1);
    setenv("CHORALE_ONE_SHOT_BYTES", "16M", 1);
    fixture_join(3, NULL);
    for (size_t bytes = 16 * MIB - 256; bytes <= 16 * MIB; bytes += 256) {
        SUCCEEDS(chorale_group_begin());
        for (int i = 0; i < 3; i++) {
            char *buffer = (char *)buffer_of(0) + 16 * MIB * i;
            SUCCEEDS(chorale_allreduce(buffer, buffer, i ? 4096 : bytes, CHORALE_UINT8, CHORALE_SUM,
                                       fixture.comms[0], NULL));
        }
        SUCCEEDS(chorale_group_end());
        cr_assert_eq(strstr(mock_last_launch(0).kernel, "fused") != NULL, bytes < 16 * MIB);
    }
}

/* A launch can block on one that the thread has yet to make for another rank. */
Test(machines, ranks_of_one_thread_take_turns_at_launching)
{
    fixture_join(2, NULL);
    int before = mock_launches(0);
    SUCCEEDS(chorale_group_begin());
    for (int rank = 0; rank < 2; rank++)
        for (int call = 0; call < 3; call++) /* on one buffer, so that they are not fused */
            SUCCEEDS(chorale_allreduce(buffer_of(rank), buffer_of(rank), 256, CHORALE_UINT8,
                                       CHORALE_SUM, fixture.comms[rank], NULL));
    SUCCEEDS(chorale_group_end());
    cr_assert_eq(mock_launches(0), before + 3);
    cr_assert_eq(mock_last_launch(1).number, mock_last_launch(0).number + 1);
}

Test(machines, staged_leaves_packets_to_the_smallest_calls)
{
    join_on("nvswitch", "staged");
    expect_launch(256, CHORALE_FLOAT32, "packet_sums_8", 1);
    expect_launch(MIB / 16, CHORALE_FLOAT32, "intranode_8", 4);
}

Test(machines, a_pair_whose_stores_vanish_falls_back_alone)
{
    setenv("MOCK_LOST_STORES", "25", 1);
    join_on("nvswitch", NULL);
    expect_pair(2, 5, "staged");
    expect_pair(2, 4, "cuda_ipc");
    expect_pair(3, 5, "cuda_ipc");
    cr_assert_eq(fixture_count_in_log("chorale"), 1);
    cr_assert_eq(fixture_count_in_log("stores from rank 2"), 1);
    fixture_destroy();
}

Test(machines, a_pair_whose_stores_hang_falls_back_at_the_deadline)
{
    setenv("MOCK_STUCK_STORES", "70", 1);
    join_on("bridges", NULL);
    expect_pair(7, 0, "staged");
    expect_pair(7, 1, "cuda_ipc");
    cr_assert_eq(fixture_count_in_log(" hang, though the driver grants access"), 1);
}

static void join_fabric(const char *setting)
{
    setenv("CHORALE_FABRIC", setting, 1);
    fixture.ranks_per_node = 2;
    join_on("fabric", "cuda_ipc,tcp");
}

Test(machines, a_fabric_joins_nodes)
{
    join_fabric("on");
    expect_pair(0, 1, "cuda_ipc");
    expect_pair(0, 7, "cuda_ipc");
    expect_launch(256, CHORALE_INT32, "packets_8", 1);
    expect_launch(256, CHORALE_FLOAT32, "stepwise", 1);
    cr_assert_gt(predicted_gb_s(CHORALE_FLOAT32), 300);
    cr_assert_eq(fixture_count_in_log("chorale"), 0);
}

Test(machines, named_nodes_keep_to_the_network)
{
    join_fabric("auto");
    expect_pair(0, 7, "tcp");
    fixture_destroy();
}

Test(machines, a_fabric_without_imex_falls_back_to_the_network)
{
    setenv("MOCK_NO_IMEX", "1", 1);
    join_fabric("on");
    expect_pair(0, 1, "cuda_ipc");
    expect_pair(0, 7, "tcp");
    cr_assert_eq(fixture_count_in_log("IMEX channel"), MOCK_GPUS);
    fixture_destroy();
}

Test(machines, a_fabric_with_a_bad_pair_falls_back_as_a_whole)
{
    setenv("MOCK_LOST_STORES", "16", 1);
    join_fabric("on");
    expect_pair(0, 7, "tcp");
    cr_assert_eq(fixture_count_in_log("using the network between nodes that NVLink joins"), 1);
    fixture_destroy();
}

Test(machines, a_topology_without_the_gpu_is_refused_on_all_ranks)
{
    char path[] = "/tmp/topology-XXXXXX";
    dprintf(mkstemp(path), "chorale-topology 1\ngpu 0000:a0\n");
    setenv("CHORALE_TOPOLOGY_FILE", path, 1);
    fixture_begin_join(2, NULL);
    for (int rank = 0; rank < 2; rank++) {
        cr_assert_neq(chorale_comm_sync(fixture.comms[rank]), CHORALE_OK);
        cr_assert(strstr(chorale_last_error(), "no line for the device at 0000:a1:00.0"));
    }
    unlink(path);
}

Test(machines, ranks_that_crowd_onto_one_gpu_are_warned_once)
{
    fixture.shares_a_gpu = true;
    fixture_join(3, NULL);
    cr_assert_eq(fixture_count_in_log("all 3 ranks of this node share GPU 0, though 8"), 1);
    fixture_destroy();
}

Test(machines, kernels_launch_in_the_remote_sync_domain)
{
    join_on("nvswitch", NULL);
    SUCCEEDS(allreduce(0, 256, CHORALE_FLOAT32));
    cr_assert(mock_last_launch(0).is_in_remote_domain);
}

static void expect_early_start(const char *driver_version, bool in_graphs)
{
    setenv("MOCK_DRIVER_VERSION", driver_version, 1);
    join_on("nvswitch", NULL);
    CUstream stream;
    cuCtxPushCurrent(mock_context(0));
    cuStreamCreate(&stream, 0);
    for (int is_captured = 0; is_captured < 2; is_captured++) {
        if (is_captured)
            mock_begin_capture(stream);
        SUCCEEDS(chorale_allreduce(buffer_of(0), buffer_of(0), 64, CHORALE_FLOAT32, CHORALE_SUM,
                                   fixture.comms[0], stream));
        cr_assert_eq(mock_last_launch(0).starts_early, !is_captured || in_graphs);
    }
}

Test(machines, captured_kernels_start_early_from_cuda_12_3)
{
    expect_early_start("12030", true);
}

Test(machines, only_eager_kernels_start_early_before_cuda_12_3)
{
    expect_early_start("12020", false);
}

Test(machines, nvml_alone_tells_pcie_from_nvlink)
{
    setenv("MOCK_NVML", "pcie", 1);
    fixture_join(MOCK_GPUS, NULL);
    expect_launch(64 * MIB, CHORALE_FLOAT32, "intranode_8", 4);
    expect_near(predicted_gb_s(CHORALE_FLOAT32), 0.8 * 32 / 1.75);
}
