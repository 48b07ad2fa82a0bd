/* Collectives on the machines of test/machines whose plans are not flat. */
#include <stdlib.h>

#include "test/kernels/scenarios.h"

TestSuite(machines, .timeout = 3 * TEST_SECONDS);

/* Slow slots make even these sizes worth a plan by groups, which only the pipeline kernel runs. */
static void run_on_pcie(int size)
{
    static const chorale_type types[] = {CHORALE_FLOAT32, CHORALE_BFLOAT16, CHORALE_INT8};
    setenv("CHORALE_TOPOLOGY_FILE", "test/machines/slow_pcie", 1);
    ranks_join((struct setup){size, INTRANODE, .blocks = 1, .registers = true});
    for (size_t i = 0; i < LENGTH(types); i++) {
        bool is_odd = i % 2;
        size_t count = 40000 / chorale_type_bytes(types[i]) + is_odd;
        call_queue((struct call){ALLREDUCE, count, types[i], i ? CHORALE_AVG : CHORALE_SUM,
                                 .is_in_place = !is_odd, .is_misaligned = is_odd},
                   "pipeline");
    }
    call_queue((struct call){REDUCE_SCATTER, 5000, CHORALE_FLOAT32, .is_in_place = true},
               "pipeline");
    call_queue((struct call){REDUCE, 20000, CHORALE_FLOAT64, .root = 1},
               size == 8 ? "pipeline" : ".*");
    ranks_check();
    call_queue((struct call){ALLGATHER, 5000, CHORALE_FLOAT32}, "pipeline");
    call_queue((struct call){BROADCAST, 40000, CHORALE_FLOAT32, .root = size - 1}, "pipeline");
    ranks_check();
    cr_assert_eq(ranks_zero_copies(0), 0);
    ranks_leave();
}

Test(machines, plans_by_pcie_groups_keep_the_bits)
{
    run_on_pcie(8);
    run_on_pcie(6);
}

Test(machines, pcie_ranks_store_to_registered_buffers_but_never_load)
{
    setenv("CHORALE_TOPOLOGY_FILE", "test/machines/pcie", 1);
    ranks_join((struct setup){2, INTRANODE, .registers = true});
    call_queue((struct call){ALLREDUCE, 6000, CHORALE_FLOAT32}, "intranode_2");
    messages_queue(&(struct message){0, 1, 50000}, 1, "transfers_16");
    ranks_check();
    cr_assert_eq(ranks_zero_copies(0), 0);
    call_queue((struct call){ALLGATHER, 6000, CHORALE_FLOAT32}, "intranode_2");
    ranks_check();
    cr_assert_eq(ranks_zero_copies(0), 1);
    ranks_leave();
}

/* The reference reduces by nodes, as it does for the same nodes on a network. */
static void join_fabric(int size, int ranks_per_node, enum path path)
{
    const char *transport;
    setenv("CHORALE_TOPOLOGY_FILE", "test/machines/fabric", 1);
    setenv("CHORALE_FABRIC", "on", 1);
    ranks_join((struct setup){size, path, .blocks = 1, ranks_per_node, .registers = size < 10});
    ASSERT_OK(chorale_comm_transport(ranks.comms[0], size - 1, &transport));
    cr_assert_str_eq(transport, "cuda_ipc");
}

Test(machines, a_fabric_keeps_the_bits_of_its_nodes)
{
    static const int shapes[][2] = {{4, 2}, {7, 3}, {3, 1}};
    for (size_t i = 0; i < LENGTH(shapes); i++) {
        join_fabric(shapes[i][0], shapes[i][1], PACKETS);
        run_collectives(COLLECTIVES, 40, ".*");
        run_collectives(SCAN, 5000, ".*");
        run_barrier(ANY_PACKETS);
        ranks_leave();
    }
}

/* The stepwise kernel's 16th call scrubs the boxes, whatever heads are still to be seen. */
Test(machines, a_root_in_a_fabric_waits_for_late_peers_before_stepwise_calls)
{
    join_fabric(4, 2, PACKETS);
    struct call first = call_prepare((struct call){BROADCAST, 40, CHORALE_FLOAT32});
    for (int rank = 0; rank < ranks.size; rank++) {
        ASSERT_OK(call_make(&first, rank));
        ranks_expect_kernels(rank, ANY_PACKETS);
        for (int i = 0; rank == 0 && i < 20; i++) /* long enough to give up on the others */
            ranks_run_a_while();
        cr_assert(rank > 0 || launches_are_pending(ranks.streams[0]), "the root has run ahead");
    }
    call_model(&first);
    for (int i = 0; i < 16; i++)
        call_queue((struct call){ALLREDUCE, 40, CHORALE_FLOAT32}, "stepwise");
    call_queue((struct call){BROADCAST, 40, CHORALE_FLOAT32}, ANY_PACKETS);
    ranks_leave();
}

Test(machines, a_fabric_of_18_hosts_with_4_gpus_has_fast_paths)
{
    join_fabric(72, 4, PACKETS);
    call_queue((struct call){ALLREDUCE, 128, CHORALE_BFLOAT16}, "stepwise");
    call_queue((struct call){ALLREDUCE, 64, CHORALE_INT32}, "packets_72");
    call_queue((struct call){ALLGATHER, 16, CHORALE_FLOAT32}, "common_packets_72");
    call_queue((struct call){REDUCE, 64, CHORALE_FLOAT32, .root = 70}, "stepwise");
    call_queue((struct call){ALLREDUCE, 9000, CHORALE_FLOAT32}, "wide_pipeline");
    ranks_leave();
}

Test(machines, a_split_of_a_fabric_stays_in_it)
{
    const char *transport;
    setenv("CHORALE_TOPOLOGY_FILE", "test/machines/fabric", 1);
    setenv("CHORALE_FABRIC", "on", 1);
    ranks_join((struct setup){4, PACKETS, .ranks_per_node = 2, .splits = true});
    ASSERT_OK(chorale_comm_transport(ranks.comms[0], 3, &transport));
    cr_assert_str_eq(transport, "cuda_ipc");
    call_queue((struct call){ALLREDUCE, 100, CHORALE_FLOAT16}, "stepwise");
    ranks_leave();
}
