/* A peer dies or stays away, in the calls of chorale_ml.h. */
#include <stdlib.h>
#include <string.h>

#include "test/faults/cases.h"
#include "test/support/ml_calls.h"

#define BYTES (8 * MIB)

static char before[BYTES], after[BYTES];

static const struct ml_call calls[ML_KINDS] = {
    {ML_ALLREDUCE, CHORALE_BFLOAT16, 100, 1000, .accumulates = true},
    {ML_REDUCE_SCATTER, CHORALE_FLOAT8_E4M3, 100, .width = 1000},
    {ML_NORM, CHORALE_FLOAT16, 20, .width = 4096},
    {ML_DYNAMIC, CHORALE_INT8, 50, .width = 1000},
    {ML_EXPERTS, CHORALE_BFLOAT16, 30, 1024, 9, .top_k = 3}};

/* Copy engines refuse the exchanges. */
static int kind_count(void)
{
    return strcmp(scenario.layout->near, "copy_engine") == 0 ? ML_DYNAMIC : ML_KINDS;
}

/* An error is returned, but a wrong result fails the case. */
static chorale_status run(const struct ml_call *call, bool checks, char *memory, chorale_comm *comm)
{
    int nodes[MAX_TRIAL_RANKS];
    for (int rank = 0; rank < trial.size; rank++)
        nodes[rank] = node_of(rank);
    const struct ml_rank own = {self.rank, trial.size, nodes};
    const size_t bytes = ml_bytes(call, trial.size);
    if (checks) {
        ml_make_images(call, own, before, after);
        self.device->copy_now(memory, before, bytes);
    }
    chorale_status status = ml_launch(call, own, memory, comm, self.device->streams[0]);
    if (status == CHORALE_OK && (status = chorale_comm_sync(comm)) == CHORALE_OK && checks) {
        self.device->copy_now(before, memory, bytes);
        const char *wrong = ml_find_difference(call, own, before, after);
        expect(!wrong, "%s is wrong after call %d", wrong, call->kind);
    }
    return status;
}

/* Each run has one kind of call. The victim only repeats it, so that it dies inside one. */
static void survive_a_death(void)
{
    chorale_comm *comm = rank_start();
    char *memory = self.device->allocate(BYTES);
    const struct ml_call *call = &calls[scenario.run % kind_count()];
    EXPECT_OK(run(call, true, memory, comm));
    rank_notify();
    chorale_status status;
    do
        status = run(call, !rank_is_victim(), memory, comm);
    while (status == CHORALE_OK);
    expect_death(status, scenario.test->victims);
    expect_status(run(call, false, memory, comm), CHORALE_ERR_PEER, "a call after the failure");
    destroy_failed(comm);
    self.device->release(memory, BYTES);
}

static void call_without_the_victim(void)
{
    setenv("CHORALE_TIMEOUT", scenario.gpu ? "3s" : "1s", 1);
    chorale_comm *comm = rank_start();
    char *memory = self.device->allocate(BYTES);
    const bool routes = kind_count() == ML_KINDS;
    expect_status(rank_is_victim() ? await_status(comm, now_s() + 10)
                                   : run(&calls[routes ? ML_EXPERTS : ML_NORM], true, memory, comm),
                  CHORALE_ERR_TIMEOUT, "a call that a rank skips");
    expect_named(scenario.test->victims);
    expect_mention(routes ? "dispatch" : "allreduce_rms_norm");
    destroy_failed(comm);
    self.device->release(memory, BYTES);
}

const struct fault_case ml_cases[] = {
    {"death_in_a_compound_call_is_named", survive_a_death, kill_victims, .cpu = {"shm,tcp", 3},
     .gpu = {"cuda_ipc", 2}, .extra_runs = ML_KINDS - 1, .victims = RANK(1)},
    {"rank_that_skips_a_compound_call_is_named_by_the_timeout", call_without_the_victim,
     .cpu = {"tcp", 3}, .gpu = {"cuda_ipc", 2}, .victims = RANK(1)},
    {0},
};
