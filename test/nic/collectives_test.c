/* The library's kernels over `ibgda`, on the host and the model of model.h. */
#include <stdlib.h>
#include <unistd.h>

#include "test/kernels/scenarios.h"
#include "test/nic/model.h"

#define LARGE_BYTES (300 * 1024 + 5) /* a tile for each of two blocks */

TestSuite(ibgda, .timeout = TEST_SECONDS);

static void join(struct setup setup)
{
    setup.transports = "cuda_ipc,ibgda";
    ranks_join(setup);
    const char *used;
    ASSERT_OK(chorale_comm_transport(ranks.comms[0], ranks.size - 1, &used));
    cr_assert_str_eq(used, "ibgda");
}

static void leave(void)
{
    ranks_leave();
    for (int i = 0; i < 5000 && nic_model.live_objects; i++)
        usleep(1000);
    cr_expect_eq(nic_model.live_objects, 0);
}

static void run_both_kernels(void)
{
    join((struct setup){4, PIPELINE, .ranks_per_node = 2});
    run_collectives(COLLECTIVES, 700, "pipeline");
    leave();
    join((struct setup){3, PACKETS, .ranks_per_node = 1, .slot_bytes = "16k", .splits = true});
    call_queue((struct call){ALLREDUCE, 100, CHORALE_FLOAT32, CHORALE_SUM}, "stepwise");
    leave();
}

Test(ibgda, collectives_are_right)
{
    run_both_kernels();
}

Test(ibgda, collectives_are_right_where_the_proxy_rings)
{
    setenv("MOCK_REFUSES_IO_MEMORY", "1", 1);
    run_both_kernels();
}

Test(ibgda, sums_widen_and_tokens_reach_their_experts)
{
    join((struct setup){3, PIPELINE, .ranks_per_node = 2});
    ml_queue((struct ml_call){ML_REDUCE_SCATTER, CHORALE_BFLOAT16, 3, .width = 1025},
             "float32_pipeline");
    ml_queue((struct ml_call){ML_EXPERTS, CHORALE_BFLOAT16, 5, 333, 7, .top_k = 3}, ".*");
    leave();
}

Test(ibgda, lanes_cross_their_wrap)
{
    setenv("CHORALE_COUNTERS", "wrap", 1);
    join((struct setup){2, PIPELINE, .blocks = 1, .ranks_per_node = 1});
    run_chain(PIPELINE, 1200, 42);
    leave();
}

Test(ibgda, sends_are_right_staged_and_between_registered_buffers)
{
    join((struct setup){2, PIPELINE, .ranks_per_node = 1, .registers = true});
    struct message messages[] = {{0, 1, LARGE_BYTES}, {0, 1, 9000},
                                 {1, 0, 24},          {1, 0, LARGE_BYTES, true},
                                 {1, 0, 0},           {0, 1, LARGE_BYTES, true}};
    messages_queue(messages, LENGTH(messages), "transfers_128");
    ranks_check();
    cr_expect_eq(ranks_zero_copies(0), 2);
    cr_expect_eq(ranks_zero_copies(1), 1);
    leave();
}

static void queue_allreduce(void)
{
    call_queue((struct call){ALLREDUCE, 3000, CHORALE_FLOAT32, CHORALE_SUM}, "pipeline");
}

Test(ibgda, completion_in_error_names_the_peer_and_holds_the_stream)
{
    join((struct setup){2, PIPELINE, .ranks_per_node = 1});
    queue_allreduce();
    ranks_check();
    /* Rank 1's last credits must be through, or its link would be the first to fail. */
    for (uint64_t tries = 0, seen = 0; tries < 50 && seen != nic_model.writes; tries++) {
        seen = nic_model.writes;
        usleep(200 * 1000);
    }
    nic_model.fails_in = 1;
    launches_pause(ranks.streams[1], true);
    queue_allreduce();
    ranks_expect_failure(0, CHORALE_ERR_PEER, "lost its ibgda link to rank 1");
    ranks_expect_failure(0, CHORALE_ERR_PEER, NIC_MODEL_PORT ": retries exceeded");
    cr_expect(launches_are_pending(ranks.streams[0]));
    launches_pause(ranks.streams[1], false);
    ranks_abort();
}

Test(ibgda, random_errors_give_no_wrong_result)
{
    join((struct setup){2, PIPELINE, .ranks_per_node = 1});
    nic_model.fails_in = 100;
    for (int calls = 0; chorale_comm_status(ranks.comms[0]) == CHORALE_OK; calls++) {
        cr_assert_lt(calls, 1000);
        queue_allreduce();
        while ((launches_are_pending(ranks.streams[0]) || launches_are_pending(ranks.streams[1])) &&
               chorale_comm_status(ranks.comms[0]) == CHORALE_OK)
            launches_step();
        if (!launches_are_pending(ranks.streams[0]) && !launches_are_pending(ranks.streams[1])) {
            ranks_compare(0);
            ranks_compare(1);
        }
    }
    ranks_expect_failure(0, CHORALE_ERR_PEER, "ibgda link");
    ranks_abort();
}

Test(ibgda, nic_that_stops_meets_the_deadline)
{
    setenv("CHORALE_TIMEOUT", "2", 1);
    join((struct setup){2, PIPELINE, .ranks_per_node = 1});
    nic_model.is_paused = true;
    queue_allreduce();
    ranks_expect_failure(0, CHORALE_ERR_TIMEOUT, "rank 1");
    ranks_abort();
}

/* Such a send would otherwise end without waiting for anything. */
Test(ibgda, send_to_a_rank_that_has_left_is_named)
{
    for (int has_link = 0; has_link < 2; has_link++) {
        join((struct setup){2, PIPELINE, .ranks_per_node = 1});
        struct message message = {0, 1, 24};
        if (has_link)
            messages_queue(&message, 1, ".*");
        ranks_check();
        ASSERT_OK(chorale_comm_destroy(ranks.comms[1]));
        messages_prepare(&message, 1);
        messages_make(&message, 1, 0);
        ranks_expect_failure(0, CHORALE_ERR_PEER, "rank 1");
        ranks.size = 1;
        ranks_abort();
    }
}

Test(ibgda, credits_for_a_rank_that_has_left_do_no_harm)
{
    join((struct setup){2, PIPELINE, .ranks_per_node = 1});
    struct message message = {1, 0, 2000};
    messages_prepare(&message, 1);
    messages_make(&message, 1, 1);
    ranks_finish(1);
    ASSERT_OK(chorale_comm_destroy(ranks.comms[1]));
    messages_make(&message, 1, 0);
    messages_model(&message, 1);
    ranks_finish(0);
    usleep(1500 * 1000); /* longer than the grace period of a broken link */
    ranks.size = 1;
    leave();
}

Test(ibgda, nic_that_ignores_its_doorbell_fails_the_trial)
{
    nic_model.is_paused = true;
    ranks_join((struct setup){2, PIPELINE, .ranks_per_node = 1, .transports = "ibgda,tcp"});
    const char *used;
    ASSERT_OK(chorale_comm_transport(ranks.comms[0], 1, &used));
    cr_assert_str_eq(used, "tcp"); /* the model cannot serve `ib` */
    queue_allreduce();
    leave();
}
