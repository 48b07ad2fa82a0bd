/* A call waits for a rank that never makes it, until an abort or the timeout. */
#include <pthread.h>

#include "test/harness/clock.h"
#include "test/ranks/cases.h"
#include "test/ranks/environment.h"

/* Ample for the caller to get inside its call: the abort frees the communicator. */
#define ABORT_AFTER_S 0.3
#define ABORT_WITHIN_S 2.0
#define TIMEOUT_S 1.0
#define TIMEOUT_SETTING "1"

struct aborter {
    chorale_comm *comm;
    chorale_status status;
    double start_s;
};

static void *abort_later(void *argument)
{
    struct aborter *aborter = argument;
    sleep_s(ABORT_AFTER_S);
    aborter->start_s = now_s();
    aborter->status = chorale_comm_abort(aborter->comm);
    return NULL;
}

static void call_until_aborted(struct team *team)
{
    struct aborter aborter = {.comm = team->comms[0]};
    pthread_t thread;
    if (pthread_create(&thread, NULL, abort_later, &aborter) != 0)
        die("cannot start a thread");
    expect_status(call_and_sync(team), CHORALE_ERR_ABORTED, "the waiting call");
    pthread_join(thread, NULL);
    team->comms[0] = NULL;
    expect_status(aborter.status, CHORALE_OK, "the abort");
    double took_s = now_s() - aborter.start_s;
    expect(took_s < ABORT_WITHIN_S, "the abort took %.1f s", took_s);
}

static void expect_abort_ends(struct team *team, struct call call)
{
    batch_add(call);
    if (!batch_load())
        return;
    if (team->rank == 0)
        call_until_aborted(team);
    else if (expect_status(await_failure(team), CHORALE_ERR_PEER, "another rank's abort"))
        expect_rank_mention(0);

    chorale_config config = team_config(team);
    if (team_reconnect(team, &config))
        batch_check_guards();
    batch_clear();
    expect_usable();
}

static void abort_from_a_thread_ends_a_small_call(struct team *team)
{
    expect_abort_ends(team, (struct call){.kind = ALLREDUCE, .count = 100});
}

static void abort_from_a_thread_ends_a_large_call(struct team *team)
{
    expect_abort_ends(team, (struct call){.kind = ALLREDUCE, .count = 4 * MIB});
}

/* The last rank stays away from the batch's call. */
static void expect_timeout(struct team *team, bool takes_part)
{
    if (!batch_load())
        return;
    double start_s = now_s();
    if (takes_part) {
        if (expect_status(call_and_sync(team), CHORALE_ERR_TIMEOUT, "the waiting call"))
            expect_rank_mention(team->size - 1);
        double took_s = now_s() - start_s;
        expect(took_s > TIMEOUT_S / 2 && took_s < TIMEOUT_S + 5, "a timeout of %.0f s took %.1f s",
               TIMEOUT_S, took_s);
    }
    expect(await_failure(team) != CHORALE_OK, "the timeout did not fail this rank");

    /* Destroying, like aborting, must release a held stream. */
    if (team_is_ok(team)) {
        expect(chorale_comm_destroy(team->comms[0]) != CHORALE_OK, "destroy hid the failure");
        team->comms[0] = NULL;
    }
    team_disconnect(team);
}

static void timeout_setting_names_the_absent_rank(struct team *team)
{
    chorale_config config = team_config(team);
    environment_push("CHORALE_TIMEOUT", TIMEOUT_SETTING);
    team_reconnect(team, &config);
    environment_pop();
    batch_add((struct call){.kind = ALLREDUCE, .count = 100});
    expect_timeout(team, team->rank != team->size - 1);
}

static void timeout_in_the_config_names_the_absent_sender(struct team *team)
{
    chorale_config config = team_config(team);
    config.timeout_s = TIMEOUT_S;
    team_reconnect(team, &config);
    batch_add((struct call){.kind = RECV, .peer = team->size - 1, .count = 1 * MIB});
    expect_timeout(team, team->rank == 0);
}

const struct rank_case stall_cases[] = {
    CASE(abort_from_a_thread_ends_a_small_call, INTERFACE, 2),
    CASE(abort_from_a_thread_ends_a_large_call, INTERFACE, 2),
    CASE(timeout_setting_names_the_absent_rank, INTERFACE, 2),
    CASE(timeout_in_the_config_names_the_absent_sender, INTERFACE, 2),
    {0},
};
