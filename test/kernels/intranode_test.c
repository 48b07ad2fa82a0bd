/* Collectives on the intranode kernel. */
#include <stdlib.h>

#include "test/kernels/scenarios.h"

TestSuite(intranode, .timeout = TEST_SECONDS);

Test(intranode, every_even_collective_is_right)
{
    for (int size = 2; size <= 4; size++) {
        ranks_join((struct setup){size, INTRANODE});
        run_collectives(REDUCE_SCATTERV, size == 3 ? 8 : 11000,
                        size > 2 ? "(shifting_)?intranode_4" : "(shifting_)?intranode_2");
        ranks_leave();
    }
}

Test(intranode, largest_build_is_right)
{
    for (int size = 5; size <= 8; size += 3) {
        ranks_join((struct setup){size, INTRANODE, .blocks = 1});
        call_queue((struct call){ALLREDUCE, 24000, CHORALE_FLOAT32}, "intranode_8");
        call_queue((struct call){REDUCE_SCATTER, 701, CHORALE_BFLOAT16, .is_misaligned = true},
                   "shifting_intranode_8");
        call_queue((struct call){ALLTOALL, 4099, CHORALE_UINT8}, "shifting_intranode_8");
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

/* Parts of odd sizes lie at every distance from alignment. */
Test(intranode, every_shift_is_right)
{
    ranks_join((struct setup){4, INTRANODE, .blocks = 1});
    for (size_t extra = 1; extra < 16; extra += 2)
        call_queue((struct call){ALLTOALL, 8192 + extra, CHORALE_UINT8}, "shifting_intranode_4");
    call_queue((struct call){REDUCE_SCATTER, 4099, CHORALE_BFLOAT16}, "shifting_intranode_4");
    ranks_leave();
}

/* A warp then takes several times as much at once. */
Test(intranode, long_lanes_get_larger_units)
{
    ranks_join((struct setup){2, INTRANODE, .blocks = 1, .slot_bytes = "128k"});
    call_queue((struct call){ALLREDUCE, 230001, CHORALE_FLOAT32}, "intranode_2");
    ranks_check();
    call_queue((struct call){ALLREDUCE, 400003, CHORALE_BFLOAT16, .is_misaligned = true},
               "(shifting_)?intranode_2");
    ranks_leave();
}
