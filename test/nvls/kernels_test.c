/* Multicast in each kernel that has it, on the emulator and the looped build. */
#include <stdlib.h>

#include "test/kernels/scenarios.h"

static void set_up(void)
{
    setenv("CHORALE_MULTICAST_BYTES", "0", 1);
    setenv("MOCK_MULTIPROCESSORS", "32", 1);
}

TestSuite(multicast, .init = set_up, .timeout = TEST_SECONDS);

static void join(struct setup setup)
{
    const char *transport;
    ranks_join(setup);
    ASSERT_OK(chorale_comm_transport(ranks.comms[0], 1, &transport));
    cr_assert_str_eq(transport, "nvls");
}

/* The boxes' flags wrap at their 16th call. Packets without multicast come in between. */
Test(multicast, small_packets_take_the_switch)
{
    setenv("CHORALE_MULTICAST", "on", 1);
    join((struct setup){3, PACKETS});
    for (int i = 0; i < 10; i++) {
        call_queue((struct call){ALLREDUCE, 600, CHORALE_FLOAT32, .is_in_place = i % 2},
                   "common_packets_4");
        call_queue((struct call){ALLTOALL, 50, CHORALE_INT8}, ANY_PACKETS);
        call_queue((struct call){ALLGATHER, 2001, CHORALE_BFLOAT16, .is_misaligned = true},
                   "packets_4");
        call_queue((struct call){BROADCAST, 40, CHORALE_INT32, .root = i % 3}, ANY_PACKETS);
        ranks_check();
    }
    run_collectives(COLLECTIVES, 1300, ANY_PACKETS);
    run_barrier(ANY_PACKETS);
    ranks_leave();
}

Test(multicast, rms_norm_runs_beside_the_allreduce)
{
    join((struct setup){3, INTRANODE, .transports = "nvls"});
    run_long_norms("multicast overlapped_norm");
    ranks_leave();
}

/* The others withdraw their buffers too, and so cannot tell from those who was first. */
Test(multicast, ranks_that_are_held_name_the_one_that_has_left)
{
    setenv("CHORALE_MULTICAST", "on", 1);
    for (int leaver = 0; leaver < 3; leaver += 2) {
        join((struct setup){3, INTRANODE, .registers = true});
        struct call call = call_prepare((struct call){ALLGATHER, 9000, CHORALE_FLOAT32});
        ASSERT_OK(call_make(&call, leaver));
        ranks_expect_kernels(leaver, "multicast");
        ranks_run_a_while();
        ranks_abort_quietly(leaver);
        ASSERT_OK(call_make(&call, 1));
        ASSERT_OK(call_make(&call, 2 - leaver));
        ranks_expect_failure(1, CHORALE_ERR_PEER, leaver ? "rank 2 (" : "rank 0 (");
        ranks_abort();
    }
}

Test(multicast, the_setting_allows_copies_but_no_sums)
{
    setenv("CHORALE_MULTICAST", "on", 1);
    join((struct setup){3, INTRANODE});
    call_queue((struct call){ALLGATHER, 9001, CHORALE_FLOAT32}, "multicast");
    call_queue((struct call){BROADCAST, 30001, CHORALE_INT8, .root = 1}, "multicast");
    call_queue((struct call){ALLREDUCE, 9001, CHORALE_FLOAT32}, "intranode_4");
    call_queue((struct call){REDUCE_SCATTER, 9001, CHORALE_FLOAT32}, "intranode_4");
    ranks_leave();
}

Test(multicast, the_barrier_takes_72_ranks)
{
    join((struct setup){72, INTRANODE, .blocks = 1, .transports = "nvls"});
    call_queue((struct call){ALLREDUCE, 2001, CHORALE_FLOAT32}, "multicast");
    call_queue((struct call){BROADCAST, 9, CHORALE_INT8, .root = 70}, "multicast");
    ranks_leave();
}

static void run_below_a_network(int size, int ranks_per_node, const char *transports)
{
    join(
        (struct setup){size, PIPELINE, .ranks_per_node = ranks_per_node, .transports = transports});
    for (size_t i = 0; i < 2 * LENGTH(common_types); i++) {
        struct call call = {ALLREDUCE, 10000 + i % 2, common_types[i % 3], .is_in_place = i >= 3,
                            .is_misaligned = i % 2};
        call_queue(call, "pipeline");
        call.collective = i % 2 ? REDUCE_SCATTER : ALLGATHER;
        call.count = 2500 + i;
        call_queue(call, "pipeline");
        call_queue((struct call){BROADCAST, 3000, CHORALE_INT32, .root = (int)i % size},
                   "pipeline");
        ranks_check();
    }
    ranks_leave();
}

Test(multicast, sums_and_copies_serve_the_node_below_a_network)
{
    run_below_a_network(6, 3, "nvls,tcp");
    run_below_a_network(6, 2, "nvls,tcp");
}

Test(multicast, copies_alone_serve_the_node_below_a_network)
{
    setenv("CHORALE_MULTICAST", "on", 1);
    run_below_a_network(4, 2, NULL);
}

Test(multicast, starts_again_where_earlier_communicators_were_mapped)
{
    for (int i = 0; i < 8; i++) {
        join((struct setup){6, PIPELINE, .ranks_per_node = 3 - i % 2, .transports = "nvls,tcp"});
        ranks_leave();
    }
}
