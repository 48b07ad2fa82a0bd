/* The first call on a split, which makes its links. */
#include "test/kernels/calls.h"

TestSuite(split, .timeout = TEST_SECONDS);

static const struct call sum = {ALLREDUCE, 3000, CHORALE_FLOAT32, CHORALE_SUM};

static size_t gpu_bytes(int rank)
{
    size_t bytes;
    ASSERT_OK(chorale_comm_gpu_bytes(ranks.comms[rank], &bytes));
    return bytes;
}

Test(split, takes_its_gpu_memory_at_its_first_call)
{
    ranks_join((struct setup){4, PACKETS, .splits = true});
    for (int rank = 0; rank < ranks.size; rank++)
        cr_assert_lt(gpu_bytes(rank), 64 << 10);
    call_queue(sum, ".*packets.*");
    for (int rank = 0; rank < ranks.size; rank++)
        cr_assert_geq(gpu_bytes(rank), 2 << 20);
    ranks_leave();
}

Test(split, takes_it_at_once_if_one_thread_may_drive_its_ranks)
{
    ranks_join((struct setup){2, PACKETS, .splits = true, .shares_a_process = true});
    for (int rank = 0; rank < ranks.size; rank++)
        cr_assert_geq(gpu_bytes(rank), 2 << 20);
    ranks_leave();
}

Test(split, first_collective_runs_on_every_kernel)
{
    static const char *const kernels[] = {".*packets.*", "intranode.*", "pipeline.*"};
    for (enum path path = PACKETS; path <= PIPELINE; path++) {
        ranks_join((struct setup){3, path, .splits = true});
        call_queue(sum, kernels[path]);
        ranks_leave();
    }
}

Test(split, first_collective_crosses_nodes)
{
    ranks_join((struct setup){4, PIPELINE, .ranks_per_node = 2, .splits = true});
    call_queue(sum, "pipeline.*");
    ranks_leave();
}

Test(split, first_collective_skips_staging_if_registered)
{
    ranks_join((struct setup){3, INTRANODE, .registers = true, .splits = true});
    call_queue(sum, "intranode.*");
    ranks_check();
    for (int rank = 0; rank < ranks.size; rank++)
        cr_assert_eq(ranks_zero_copies(rank), 1);
    ranks_leave();
}

Test(split, first_transfer_may_come_before_a_collective)
{
    ranks_join((struct setup){3, PACKETS, .splits = true});
    struct message ring[] = {{0, 1, 24}, {1, 2, 24}, {2, 0, 24}};
    messages_queue(ring, LENGTH(ring), "eager_transfers_4");
    call_queue(sum, ".*packets.*");
    ranks_leave();
}
