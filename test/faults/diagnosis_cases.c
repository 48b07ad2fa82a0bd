/* The log of recent calls: it exposes a mismatch, and is printed after a failure. */
#include <string.h>

#include "test/faults/cases.h"

#define RECENT_CALLS 16
#define FIRST_COUNT 1000
#define CALLS 20
#define ALLREDUCE_TEXT "allreduce(count %d, uint32, sum)"

static void broadcast_as_the_root(void)
{
    chorale_comm *comm = rank_start();
    struct call call = {.kind = BROADCAST, .count = 4, .peer = self.rank};
    load_call(comm, call);
    rank_barrier();
    double start_s = now_s();
    launch_call(comm, call); /* a root only sends, so this may succeed */
    expect_status(await_status(comm, start_s + NOTICE_WITHIN_S), CHORALE_ERR_MISMATCH,
                  "a broadcast with many roots");
    const char *message = chorale_last_error();
    int named = 0;
    for (int rank = 0; rank < trial.size; rank++)
        named += text_mentions(message, "rank %d", rank) && text_mentions(message, "root %d", rank);
    expect(named >= 2, "two ranks and their roots are not in the message \"%s\"", message);
    destroy_failed(comm);
}

static void expect_recent_calls(const chorale_comm *comm)
{
    char text[4096], *rest;
    EXPECT_OK(chorale_comm_recent_calls(comm, text, sizeof text));
    char *line = strtok_r(text, "\n", &rest);
    for (int i = CALLS - RECENT_CALLS; i < CALLS; i++, line = strtok_r(NULL, "\n", &rest))
        expect(line && text_mentions(line, ALLREDUCE_TEXT, FIRST_COUNT + i),
               "the recent calls have \"%s\" in the place of " ALLREDUCE_TEXT, line ? line : "",
               FIRST_COUNT + i);
    expect(!line, "the recent calls end with an extra \"%s\"", line);
}

static void expect_logged_calls(void)
{
    const char *log = strstr(stderr_of(self.rank), "last calls");
    expect(log, "stderr has no \"last calls\"");
    for (int i = CALLS - RECENT_CALLS; i < CALLS; i++)
        expect(text_mentions(log, ALLREDUCE_TEXT, FIRST_COUNT + i), "stderr lacks " ALLREDUCE_TEXT,
               FIRST_COUNT + i);
}

static void list_calls_after_a_death(void)
{
    chorale_comm *comm = rank_start();
    for (int i = 0; i < CALLS; i++)
        EXPECT_OK(run_call(comm, (struct call){.kind = ALLREDUCE, .count = FIRST_COUNT + i}));
    expect_recent_calls(comm);
    rank_barrier();
    rank_notify();
    expect_death(await_status(comm, now_s() + 2 * NOTICE_WITHIN_S), scenario.test->victims);
    expect_recent_calls(comm);
    destroy_failed(comm);
    expect_logged_calls();
}

const struct fault_case diagnosis_cases[] = {
    {"mismatch_of_ranks_that_only_send_is_found", broadcast_as_the_root,
     .cpu = {"shm,tcp,ucx,ofi,ib", 4}, .gpu = {"cuda_ipc,*-no-packets,tcp", 2}},
    {"last_calls_are_logged_and_given_after_a_failure", list_calls_after_a_death, kill_victims,
     .cpu = {"shm,tcp", 4}, .gpu = {"cuda_ipc", 3}, .victims = RANK(2)},
    {0},
};
