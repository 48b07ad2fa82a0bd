/* Collectives on the packet, stepwise, intranode and pipeline kernels. Calls are queued several at
 * a time, so that ranks drift apart and launches overlap. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "test/kernels/calls.h"

#define ANY_PACKETS "[a-z_]*packet[a-z_]*_[248]"

static const char *const kernels_of[] = {
    [PACKETS] = ANY_PACKETS, [INTRANODE] = "intranode_[248]", [PIPELINE] = "pipeline"};

static const chorale_type common_types[] = {CHORALE_FLOAT32, CHORALE_BFLOAT16, CHORALE_FLOAT16};

TestSuite(packets, .timeout = TEST_SECONDS);
TestSuite(stepwise, .timeout = TEST_SECONDS);
TestSuite(intranode, .timeout = TEST_SECONDS);
TestSuite(pipeline, .timeout = TEST_SECONDS);

/* Each collective before `end`, in place and not. Alignment, type, operator and root rotate. */
static void run_collectives(enum collective end, size_t count, const char *kernels)
{
    static int turn;
    for (enum collective collective = 0; collective < end; collective++) {
        for (int is_in_place = 0; is_in_place < 2; is_in_place++, turn++) {
            bool is_misaligned = (is_in_place + collective + ranks.size) % 2;
            /* The intranode kernel cannot wait for a part to leave before it is overwritten. */
            bool overwrites = is_in_place && collective == ALLTOALL && strstr(kernels, "intranode");
            /* Between nodes, these have no level for the stepwise kernel to go by. */
            bool is_flat = (collective == GATHER || collective == SCATTER ||
                            (collective == ALLTOALL && !ranks.is_grid)) &&
                           strcmp(kernels, "stepwise") == 0;
            call_queue((struct call){collective, is_misaligned ? count | 1 : count,
                                     common_types[turn % LENGTH(common_types)],
                                     turn % 5 ? CHORALE_SUM : CHORALE_AVG, turn / 2 % ranks.size,
                                     is_in_place, is_misaligned},
                       overwrites || is_flat ? "pipeline" : kernels);
        }
        if (collective % 3 == 2)
            ranks_check();
    }
    ranks_check();
}

static void run_barrier(const char *kernels)
{
    for (int rank = 0; rank < ranks.size; rank++) {
        if (rank == ranks.size - 1) {
            ranks_run_a_while();
            for (int early = 0; early < rank; early++)
                cr_assert(launches_are_pending(ranks.streams[early]), "rank %d has passed", early);
        }
        ASSERT_OK(chorale_barrier(ranks.comms[rank], ranks.streams[rank]));
        ranks_expect_kernels(rank, kernels);
    }
    ranks_check();
}

static bool is_integer(chorale_type type)
{
    return type <= CHORALE_UINT64;
}

static void run_types_and_operators(size_t bytes, const char *kernels)
{
    int turn = 0;
    for (chorale_type type = 0; chorale_type_name(type); type++) {
        for (chorale_op op = 0; op <= REFERENCE_PREMUL_SUM; op++) {
            if (op >= CHORALE_BAND && op <= CHORALE_BXOR && !is_integer(type))
                continue;
            bool is_misaligned = turn++ % 4 == 3;
            call_queue((struct call){ALLREDUCE, bytes / chorale_type_bytes(type) + is_misaligned,
                                     type, op, .is_misaligned = is_misaligned},
                       op == REFERENCE_PREMUL_SUM && ranks.is_grid ? "pipeline" : kernels);
        }
        ranks_check();
    }
}

/* Each call reads what the one before has written, which a kernel that starts early must await. */
static void run_chain(enum path path, size_t count, int calls)
{
    struct call call = call_prepare(
        (struct call){ALLREDUCE, count, CHORALE_FLOAT32, CHORALE_SUM, .is_in_place = true});
    for (int i = 0; i < calls; i++)
        call_repeat(&call, kernels_of[path]);
    ranks_check();
}

/* Lane counters start 80 below their wrap, and each call moves at least two pieces on each lane. */
static void run_across_the_wrap(enum path path, size_t count)
{
    setenv("CHORALE_COUNTERS", "wrap", 1);
    ranks_join((struct setup){2, path, .blocks = 1});
    run_chain(path, count, 42);
    ranks_leave();
}

static void run_with_late_rank(enum path path, size_t count)
{
    ranks_join((struct setup){3, path, .blocks = 1});
    struct call call = call_prepare((struct call){ALLREDUCE, count, CHORALE_FLOAT32, CHORALE_SUM});
    for (int rank = 0; rank < ranks.size; rank++) {
        if (rank == ranks.size - 1)
            ranks_run_a_while();
        ASSERT_OK(call_make(&call, rank));
        ranks_expect_kernels(rank, kernels_of[path]);
    }
    call_model(&call);
    ranks_leave();
}

static void run_registered(enum path path)
{
    static const enum collective symmetric[] = {ALLREDUCE, REDUCE_SCATTER, ALLGATHER, ALLTOALL};
    ranks_join((struct setup){3, path, .registers = true});
    size_t calls = 0;
    for (size_t i = 0; i < LENGTH(symmetric); i++) {
        for (int variant = 0; variant < 2; variant++, calls++)
            call_queue((struct call){symmetric[i], 6000 + variant, common_types[calls % 3],
                                     path == PIPELINE && i < 2 && variant ? REFERENCE_PREMUL_SUM
                                                                          : CHORALE_SUM,
                                     .is_in_place = variant && symmetric[i] != ALLTOALL,
                                     .is_misaligned = variant},
                       kernels_of[path]);
    }
    ranks_check();
    for (int rank = 0; rank < ranks.size; rank++)
        cr_assert_eq(ranks_zero_copies(rank), calls);
    ranks_leave();
}

/* Gives the rank a buffer that peers cannot map, and returns the one that it had. */
static char *use_managed_buffer(int rank)
{
    char *before = ranks.buffers[rank];
    int gpu;
    ASSERT_OK(chorale_comm_device(ranks.comms[rank], &gpu));
    ASSERT_OK(
        chorale_mem_alloc(CHORALE_MEM_MANAGED, gpu, BUFFER_BYTES, (void **)&ranks.buffers[rank]));
    return before;
}

static void restore_buffer(int rank, char *before)
{
    ASSERT_OK(chorale_mem_free(ranks.buffers[rank]));
    ranks.buffers[rank] = before;
}

/* The others offer their buffers, and must withdraw them. */
static void run_with_one_rank_unregistered(enum path path)
{
    ranks_join((struct setup){3, path, .registers = true});
    char *registered = use_managed_buffer(1);
    run_chain(path, 6001, 3);
    cr_assert_eq(ranks_zero_copies(0), 0);
    restore_buffer(1, registered);
    run_chain(path, 6001, 1);
    cr_assert_eq(ranks_zero_copies(0), 1);
    ranks_leave();
}

Test(packets, every_collective_is_right)
{
    for (int size = 2; size <= 4; size++) {
        ranks_join((struct setup){size, PACKETS});
        run_collectives(COLLECTIVES, 4, ANY_PACKETS);
        run_collectives(COLLECTIVES, 2600, ANY_PACKETS);
        run_barrier(ANY_PACKETS);
        ranks_leave();
    }
}

Test(packets, every_build_is_right)
{
    static const struct {
        const char *name;
        struct call call;
    } builds[] = {{"packet_sums", {ALLREDUCE, 600, CHORALE_FLOAT32}},
                  {"ragged_packet_sums", {ALLREDUCE, 601, CHORALE_BFLOAT16, .is_misaligned = true}},
                  {"common_packets", {ALLREDUCE, 6720, CHORALE_FLOAT16}},
                  {"packets", {ALLREDUCE, 3001, CHORALE_INT8, CHORALE_MAX}}};
    static const int sizes[] = {2, 3, 5, 8}, capacities[] = {2, 4, 8, 8};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        ranks_join((struct setup){sizes[i], PACKETS});
        for (size_t build = 0; build < LENGTH(builds); build++) {
            char kernel[32];
            snprintf(kernel, sizeof kernel, "%s_%d", builds[build].name, capacities[i]);
            call_queue(builds[build].call, kernel);
        }
        ranks_leave();
    }
}

Test(packets, every_type_and_operator_is_right)
{
    ranks_join((struct setup){3, PACKETS});
    run_types_and_operators(320, ANY_PACKETS);
    run_types_and_operators(2688, ANY_PACKETS);
    ranks_leave();
}

/* Flags wrap, and the boxes are scrubbed, at the 16th call. */
Test(packets, dependent_calls_survive_the_wrap)
{
    run_across_the_wrap(PACKETS, 300);
    run_across_the_wrap(PACKETS, 3000);
}

Test(packets, late_rank_is_awaited)
{
    run_with_late_rank(PACKETS, 100);
    run_with_late_rank(PACKETS, 700);
}

/* The root needs nothing from the others but their signatures. */
Test(packets, root_does_not_overrun_its_peers)
{
    ranks_join((struct setup){3, PACKETS});
    for (int i = 0; i < 40; i++)
        call_queue((struct call){BROADCAST, 50, CHORALE_INT32}, ANY_PACKETS);
    ranks_leave();
}

Test(packets, large_variable_parts_are_left_to_the_pipeline)
{
    ranks_join((struct setup){4, PACKETS});
    for (enum collective collective = REDUCE_SCATTERV; collective < COLLECTIVES; collective++) {
        call_queue((struct call){collective, 4001, CHORALE_INT64, .root = 1},
                   ANY_PACKETS " pipeline");
        call_queue((struct call){ALLREDUCE, 9, CHORALE_FLOAT32}, ANY_PACKETS);
        ranks_check();
    }
    ranks_leave();
}

Test(stepwise, every_even_collective_is_right)
{
    static const struct {
        int size, ranks_per_node;
    } layouts[] = {{4, 2}, {3, 1}, {6, 3}};
    for (size_t i = 0; i < LENGTH(layouts); i++) {
        ranks_join(
            (struct setup){layouts[i].size, PACKETS, .ranks_per_node = layouts[i].ranks_per_node});
        run_collectives(REDUCE_SCATTERV, 4, "stepwise");
        run_collectives(REDUCE_SCATTERV, 300, "stepwise");
        run_barrier("stepwise");
        ranks_leave();
    }
}

/* The node's ranks then share the message, and each takes several blocks. */
static void run_shared_out(size_t count, const char *kernels)
{
    for (int root = 0; root < ranks.size; root += ranks.size - 1) {
        call_queue((struct call){ALLREDUCE, count + root, CHORALE_FLOAT32, CHORALE_AVG,
                                 .is_in_place = root, .is_misaligned = root},
                   kernels);
        call_queue((struct call){REDUCE, count, CHORALE_BFLOAT16, .root = root}, kernels);
        call_queue((struct call){BROADCAST, count + 1, CHORALE_FLOAT16, .root = root}, kernels);
        ranks_check();
    }
}

/* Some ranks of the larger node, or of the larger team of nodes, own no part. */
Test(stepwise, uneven_nodes_and_teams_are_right)
{
    static const int ranks_per_node[] = {3, 1};
    for (size_t i = 0; i < LENGTH(ranks_per_node); i++) {
        ranks_join((struct setup){i ? 9 : 5, PACKETS, .blocks = 3,
                                  .ranks_per_node = ranks_per_node[i], .slot_bytes = "32k"});
        run_shared_out(20, "stepwise");
        run_shared_out(8400, "stepwise");
        call_queue((struct call){ALLGATHER, 10, CHORALE_FLOAT32}, "pipeline");
        run_barrier("stepwise");
        ranks_leave();
    }
}

Test(stepwise, eight_ranks_of_a_node_are_right)
{
    ranks_join((struct setup){16, PACKETS, .blocks = 1, .ranks_per_node = 8});
    run_collectives(REDUCE_SCATTERV, 6, "stepwise");
    ranks_leave();
}

Test(stepwise, every_type_and_operator_is_right)
{
    ranks_join((struct setup){4, PACKETS, .blocks = 1, .ranks_per_node = 2});
    run_types_and_operators(320, "stepwise");
    ranks_leave();
}

/* The flags wrap at the 16th call, and the lanes' counters at their 80th piece. */
Test(stepwise, shares_its_lanes_with_the_pipeline_across_the_wrap)
{
    setenv("CHORALE_COUNTERS", "wrap", 1);
    ranks_join((struct setup){4, PACKETS, .ranks_per_node = 2});
    for (int round = 0; round < 12; round++) {
        struct call call = call_prepare(
            (struct call){ALLREDUCE, round % 2 ? 1500 : 30, CHORALE_FLOAT32, .is_in_place = true});
        for (int i = 0; i < 7; i++)
            call_repeat(&call, "stepwise");
        call_queue((struct call){ALLREDUCE, round % 3 ? 1500 : 30000, CHORALE_FLOAT32,
                                 REFERENCE_PREMUL_SUM},
                   "pipeline");
        ranks_check();
    }
    ranks_leave();
}

Test(intranode, every_even_collective_is_right)
{
    for (int size = 2; size <= 4; size++) {
        ranks_join((struct setup){size, INTRANODE});
        run_collectives(REDUCE_SCATTERV, size == 3 ? 8 : 11000,
                        size > 2 ? "intranode_4" : "intranode_2");
        ranks_leave();
    }
}

Test(intranode, largest_build_is_right)
{
    for (int size = 5; size <= 8; size += 3) {
        ranks_join((struct setup){size, INTRANODE, .blocks = 1});
        call_queue((struct call){ALLREDUCE, 24000, CHORALE_FLOAT32}, "intranode_8");
        call_queue((struct call){REDUCE_SCATTER, 701, CHORALE_BFLOAT16, .is_misaligned = true},
                   "intranode_8");
        call_queue((struct call){ALLTOALL, 4099, CHORALE_UINT8}, "intranode_8");
        ranks_leave();
    }
}

/* With deep lanes, each copy warp takes several units of a step at a time. */
Test(intranode, long_calls_are_right)
{
    setenv("CHORALE_DEPTH", "32", 1);
    ranks_join((struct setup){2, INTRANODE, .blocks = 1});
    run_chain(INTRANODE, 100000, 2);
    ranks_leave();
}

Test(intranode, dependent_calls_survive_the_wrap)
{
    run_across_the_wrap(INTRANODE, 2100);
}

Test(intranode, late_rank_is_awaited_at_the_gate)
{
    setenv("CHORALE_GATE_BYTES", "4k", 1);
    ranks_join((struct setup){3, INTRANODE, .blocks = 1});
    struct call call = call_prepare(
        (struct call){ALLREDUCE, 3000, CHORALE_FLOAT32, CHORALE_SUM, .is_in_place = true});
    for (int rank = 0; rank < ranks.size; rank++) {
        if (rank == ranks.size - 1)
            ranks_run_a_while();
        ASSERT_OK(call_make(&call, rank));
        ranks_expect_kernels(rank, "gate intranode_4");
    }
    call_model(&call);
    for (int i = 0; i < 3; i++)
        call_repeat(&call, "gate intranode_4");
    ranks_leave();
}

Test(intranode, registered_buffers_skip_staging)
{
    run_registered(INTRANODE);
}

Test(intranode, one_unregistered_rank_stages_the_call)
{
    run_with_one_rank_unregistered(INTRANODE);
}

Test(pipeline, every_collective_is_right)
{
    for (int size = 2; size <= 4; size++) {
        ranks_join((struct setup){size, PIPELINE});
        run_collectives(COLLECTIVES, size == 3 ? 8 : 2400, "pipeline");
        ranks_leave();
    }
}

Test(pipeline, barrier_holds_every_rank)
{
    ranks_join((struct setup){3, PIPELINE});
    run_barrier("pipeline");
    ranks_leave();
}

/* Two sources are reduced by other code than more are. */
Test(pipeline, every_type_and_operator_is_right)
{
    for (int size = 2; size <= 3; size++) {
        ranks_join((struct setup){size, PIPELINE, .blocks = 1});
        run_types_and_operators(size == 2 ? 1088 : 2688, "pipeline");
        ranks_leave();
    }
}

/* A slot of 4 KiB is several units of a reduction, and the calls wrap the queue of moves. */
Test(pipeline, long_calls_are_right)
{
    setenv("CHORALE_DEPTH", "32", 1);
    ranks_join((struct setup){3, INTRANODE, .blocks = 1});
    call_queue((struct call){ALLREDUCE, 60000, CHORALE_INT32}, "pipeline");
    call_queue((struct call){ALLTOALL, 90001, CHORALE_UINT8, .is_in_place = true}, "pipeline");
    ranks_leave();
}

Test(pipeline, dependent_calls_survive_the_wrap)
{
    run_across_the_wrap(PIPELINE, 700);
}

Test(pipeline, late_rank_is_awaited)
{
    run_with_late_rank(PIPELINE, 3000);
}

Test(pipeline, registered_buffers_skip_staging)
{
    run_registered(PIPELINE);
}

Test(pipeline, one_unregistered_rank_stages_the_call)
{
    run_with_one_rank_unregistered(PIPELINE);
}

/* Returns the calls that it has made. */
static size_t run_symmetric_across_nodes(void)
{
    static const enum collective symmetric[] = {ALLREDUCE, REDUCE_SCATTER, ALLGATHER};
    size_t calls = 0;
    for (; calls < 2 * LENGTH(symmetric); calls++)
        call_queue((struct call){symmetric[calls / 2], (calls < 2 ? 17000 : 4000) + calls % 2,
                                 common_types[calls % 3],
                                 calls == 1 ? REFERENCE_PREMUL_SUM : CHORALE_SUM,
                                 .is_in_place = calls % 2, .is_misaligned = calls % 2},
                   "pipeline");
    ranks_check();
    return calls;
}

/* The larger of two uneven nodes has a rank that owns no part. */
Test(pipeline, registered_buffers_skip_staging_within_each_symmetric_node)
{
    for (int size = 5; size <= 6; size++) {
        ranks_join((struct setup){size, PIPELINE, .ranks_per_node = 3, .registers = true});
        size_t calls = run_symmetric_across_nodes();
        for (int rank = 0; rank < size; rank++)
            cr_assert_eq(ranks_zero_copies(rank), size == 5 && rank < 3 ? 0 : calls);
        ranks_leave();
    }
}

/* Rank 1's allgather waits for rank 3, and rank 2's for rank 0, which must not wait for 1. */
Test(pipeline, unregistered_rank_stages_only_its_own_node)
{
    ranks_join((struct setup){6, PIPELINE, .ranks_per_node = 2, .registers = true});
    char *registered[] = {use_managed_buffer(1), use_managed_buffer(2)};
    size_t calls = run_symmetric_across_nodes();
    for (int rank = 0; rank < ranks.size; rank++)
        cr_assert_eq(ranks_zero_copies(rank), rank < 4 ? 0 : calls);
    restore_buffer(1, registered[0]);
    restore_buffer(2, registered[1]);
    ranks_leave();
}

Test(pipeline, nine_ranks_are_too_many_for_the_other_kernels)
{
    ranks_join((struct setup){9, PACKETS, .blocks = 1});
    for (enum collective collective = 0; collective < COLLECTIVES; collective++)
        call_queue((struct call){collective, 721, CHORALE_FLOAT32, .root = 8}, "pipeline");
    ranks_leave();
}

Test(pipeline, many_variable_counts_are_stored_first)
{
    ranks_join((struct setup){17, PIPELINE, .blocks = 1});
    call_queue((struct call){ALLTOALLV, 33, CHORALE_INT32}, "store_words pipeline");
    ranks_leave();
}

/* Between the nodes, the kernels hand their pieces to the proxy, which sends them over loopback. */
Test(pipeline, every_collective_is_right_across_nodes)
{
    ranks_join((struct setup){4, PIPELINE, .blocks = 3, .ranks_per_node = 2});
    /* The workers that a small call leaves out must find their place in the next. */
    run_collectives(COLLECTIVES, 100, "pipeline");
    run_collectives(COLLECTIVES, 9000, "pipeline");
    ranks_leave();
}

static long count_sleeps_in_100_ms(void)
{
    struct rusage before, after;
    usleep(50000);
    getrusage(RUSAGE_SELF, &before);
    usleep(100000);
    getrusage(RUSAGE_SELF, &after);
    return after.ru_nvcsw - before.ru_nvcsw;
}

/* The emulated kernels run only when the test steps them, so they can be left pending. */
Test(pipeline, proxies_stay_alert_until_their_kernels_have_ended)
{
    ranks_join((struct setup){2, PIPELINE, .ranks_per_node = 1});
    for (int kind = 0; kind < 2; kind++) {
        if (kind)
            messages_queue(&(struct message){0, 1, 30000}, 1, "transfers_128");
        else
            call_queue((struct call){ALLREDUCE, 100, CHORALE_FLOAT32}, "pipeline");
        cr_assert_gt(count_sleeps_in_100_ms(), 400);
        ranks_check();
        cr_assert_lt(count_sleeps_in_100_ms(), 100);
    }
    ranks_leave();
}

Test(pipeline, shared_lanes_survive_the_wrap)
{
    setenv("CHORALE_COUNTERS", "wrap", 1);
    ranks_join((struct setup){2, PIPELINE, .blocks = 2, .ranks_per_node = 1});
    for (int call = 0; call < 12; call++) {
        call_queue((struct call){ALLREDUCE, call % 2 ? 1000 : 20000, CHORALE_FLOAT32}, "pipeline");
        ranks_check();
    }
    ranks_leave();
}

/* Nine nodes make teams of four and five, so some parts of a reduce-scatter are missing. */
Test(pipeline, several_parts_share_a_piece_on_uneven_teams)
{
    ranks_join((struct setup){9, PIPELINE, .blocks = 2, .ranks_per_node = 1});
    for (size_t count = 50; count <= 700; count += 650) {
        call_queue((struct call){REDUCE_SCATTER, count, CHORALE_FLOAT32, REFERENCE_PREMUL_SUM},
                   "pipeline");
        call_queue((struct call){ALLGATHER, count, CHORALE_FLOAT32}, "pipeline");
        call_queue((struct call){ALLREDUCE, 8 * count, CHORALE_FLOAT32}, "pipeline");
    }
    ranks_leave();
}
