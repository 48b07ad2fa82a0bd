/* The kernels over `ib`, with host memory that passes for a GPU's. It needs test/with-soft-roce. */
#include "test/kernels/calls.h"
#include "test/support/process.h"

TestSuite(over_ib, .timeout = TEST_SECONDS);

#define LARGE_BYTES (300 * 1024 + 5) /* a tile for each of two blocks */

static const struct setup pair = {2, PIPELINE, .ranks_per_node = 1, .uses_ib = true,
                                  .registers = true};

Test(over_ib, collectives_are_right_with_boxes_in_either_memory)
{
    ranks_join((struct setup){4, PIPELINE, .ranks_per_node = 2, .uses_ib = true});
    for (size_t count = 3; count <= 3000; count *= 1000)
        for (int i = 0; i < 2; i++)
            call_queue((struct call){i ? ALLTOALL : ALLREDUCE, count, CHORALE_FLOAT32, CHORALE_SUM},
                       "pipeline");
    ranks_leave();
}

Test(over_ib, nic_writes_large_sends_between_registered_buffers)
{
    ranks_join(pair);
    struct message messages[] = {
        {0, 1, LARGE_BYTES}, {0, 1, 9000}, {1, 0, LARGE_BYTES, true}, {0, 1, LARGE_BYTES, true}};
    messages_queue(messages, LENGTH(messages), "transfers_128");
    ranks_check();
    cr_expect_eq(ranks_zero_copies(0), 2);
    cr_expect_eq(ranks_zero_copies(1), 1);
    ranks_leave();
}

Test(over_ib, ibgda_falls_back_to_it_on_another_nic)
{
    ranks_join((struct setup){2, PIPELINE, .ranks_per_node = 1, .transports = "ibgda"});
    const char *used;
    ASSERT_OK(chorale_comm_transport(ranks.comms[0], 1, &used));
    cr_expect_str_eq(used, "ib");
    ranks_leave();
}

/* Memory stays pinned for as long as a key reaches it. */
Test(over_ib, releasing_the_streams_revokes_the_keys)
{
    ranks_join(pair);
    long before = process_pinned_bytes();
    ASSERT_OK(chorale_comm_revoke(ranks.comms[1]));
    cr_expect_geq(before - process_pinned_bytes(), (long)BUFFER_BYTES / 2);
    ranks_abort();
}
