/* Ranks that come and go at different times. They are threads, except where a process must end. */
#include <chorale.h>
#include <criterion/criterion.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/base.h"

enum { MOST_RANKS = 8, MESSAGE_BYTES = 200000 };

static chorale_id id;
static chorale_config config = CHORALE_CONFIG_INIT;
static int size;
static chorale_comm *comms[MOST_RANKS];
static char message[MESSAGE_BYTES], received[MESSAGE_BYTES];

static void set_up(void)
{
    clearenv();
    setenv("CHORALE_IFNAME", "lo", 1);
    setenv("CHORALE_LOG", "off", 1);
    config.device = CHORALE_DEVICE_HOST;
    config.timeout_s = 15;
}

static void tear_down(void)
{
    for (int rank = 0; rank < size; rank++)
        chorale_comm_abort(comms[rank]);
}

TestSuite(lifetime, .init = set_up, .fini = tear_down, .timeout = 60);

struct errand {
    chorale_status (*run)(int rank);
    pthread_t thread;
    int rank;
    chorale_status status;
    char error[1024];
};

static void *run_errand(void *argument)
{
    struct errand *errand = argument;
    errand->status = errand->run(errand->rank);
    strncpy(errand->error, chorale_last_error(), sizeof errand->error - 1);
    return NULL;
}

static void start(struct errand *errand, chorale_status (*run)(int), int rank)
{
    *errand = (struct errand){.run = run, .rank = rank};
    cr_assert_eq(pthread_create(&errand->thread, NULL, run_errand, errand), 0);
}

static void finish(struct errand *errand, chorale_status wanted, const char *words)
{
    pthread_join(errand->thread, NULL);
    cr_assert(errand->status == wanted && strstr(errand->error, words), "rank %d got %s: %s",
              errand->rank, chorale_status_name(errand->status), errand->error);
}

static chorale_status join(int rank)
{
    return chorale_comm_init_id(&id, rank, size, &config, &comms[rank]);
}

static void connect_ranks(int count, const char *transports)
{
    struct errand errands[MOST_RANKS];
    size = count;
    config.transports = transports;
    cr_assert_eq(chorale_id_create(&id), CHORALE_OK);
    for (int rank = 0; rank < size; rank++)
        start(&errands[rank], join, rank);
    for (int rank = 0; rank < size; rank++)
        finish(&errands[rank], CHORALE_OK, "");
}

static chorale_status destroy(int rank)
{
    chorale_status status = chorale_comm_destroy(comms[rank]);
    comms[rank] = NULL;
    return status;
}

static chorale_status reduce(int rank)
{
    int value = 1;
    return chorale_allreduce(&value, &value, 1, CHORALE_INT32, CHORALE_SUM, comms[rank], NULL);
}

static chorale_status receive_from_next(int rank)
{
    return chorale_recv(received, MESSAGE_BYTES, CHORALE_UINT8, (rank + 1) % size, comms[rank],
                        NULL);
}

static chorale_status send_to_previous(int rank)
{
    return chorale_send(message, MESSAGE_BYTES, CHORALE_UINT8, (rank + size - 1) % size,
                        comms[rank], NULL);
}

static void expect_departure_is_named(const char *transport)
{
    struct errand waiter;
    connect_ranks(2, transport);
    cr_assert_eq(destroy(1), CHORALE_OK);
    start(&waiter, receive_from_next, 0);
    finish(&waiter, CHORALE_ERR_PEER, "has destroyed its communicator");
    cr_assert_eq(strncmp(waiter.error, "rank 1", 6), 0);
}

Test(lifetime, waiting_for_a_rank_that_left_fails_over_shm)
{
    expect_departure_is_named("shm");
}

Test(lifetime, waiting_for_a_rank_that_left_fails_over_tcp)
{
    expect_departure_is_named("tcp");
}

static chorale_status reduce_until_it_fails_then_destroy(int rank)
{
    chorale_status status = CHORALE_OK;
    for (int i = 0; i < 100000000 && status == CHORALE_OK; i++)
        status = reduce(rank);
    return status == CHORALE_OK ? status : destroy(rank);
}

Test(lifetime, revoke_is_safe_at_any_moment)
{
    for (int round = 0; round < 20; round++) {
        struct errand errands[2];
        connect_ranks(2, "shm");
        for (int rank = 0; rank < 2; rank++)
            start(&errands[rank], reduce_until_it_fails_then_destroy, rank);
        usleep(100 * round);
        cr_assert_eq(chorale_comm_revoke(comms[0]), CHORALE_OK);
        finish(&errands[0], CHORALE_ERR_ABORTED, "rank 0");
        finish(&errands[1], CHORALE_ERR_PEER, "rank 0");
    }
}

Test(lifetime, destroy_does_not_wait_for_a_late_receiver)
{
    connect_ranks(2, "tcp");
    memset(message, 7, sizeof message);
    cr_assert_eq(send_to_previous(1), CHORALE_OK);
    cr_assert_eq(destroy(1), CHORALE_OK);
    cr_assert_eq(receive_from_next(0), CHORALE_OK);
    cr_assert_arr_eq(received, message, sizeof message);
}

static chorale_status request_a_receive_and_destroy(int rank)
{
    chorale_request *request;
    chorale_group_begin();
    receive_from_next(rank);
    chorale_group_end_request(&request);
    chorale_status status = destroy(rank);
    chorale_request_wait(&request);
    return status;
}

Test(lifetime, abort_ends_a_destroy_that_waits)
{
    struct errand destroyer;
    connect_ranks(2, "tcp");
    start(&destroyer, request_a_receive_and_destroy, 1);
    usleep(300000);
    cr_assert_eq(chorale_comm_abort(comms[1]), CHORALE_OK);
    finish(&destroyer, CHORALE_ERR_ABORTED, "rank 1");
}

Test(lifetime, an_open_group_keeps_others_off_its_communicator)
{
    struct errand intruder;
    int value = 3, sum = 0;
    connect_ranks(1, NULL);
    chorale_group_begin();
    cr_assert_eq(chorale_allreduce(&value, &sum, 1, CHORALE_INT32, CHORALE_SUM, comms[0], NULL),
                 CHORALE_OK);
    cr_assert_eq(chorale_comm_sync(comms[0]), CHORALE_ERR_USAGE);
    cr_assert_eq(chorale_comm_destroy(comms[0]), CHORALE_ERR_USAGE);
    start(&intruder, reduce, 0);
    finish(&intruder, CHORALE_ERR_USAGE, "another thread");
    cr_assert_eq(chorale_group_end(), CHORALE_OK);
    cr_assert_eq(sum, 3);
}

Test(lifetime, an_unmatched_send_to_oneself_spares_the_rest_of_its_group)
{
    struct errand receiver;
    connect_ranks(2, "shm");
    start(&receiver, receive_from_next, 0);
    chorale_group_begin();
    cr_assert_eq(chorale_send(message, 1, CHORALE_UINT8, 1, comms[1], NULL), CHORALE_OK);
    cr_assert_eq(send_to_previous(1), CHORALE_OK);
    cr_assert_eq(chorale_group_end(), CHORALE_ERR_USAGE);
    finish(&receiver, CHORALE_OK, "");
}

static chorale_status pass_along(int rank)
{
    static char large[16 * MIB];
    chorale_group_begin();
    if (rank)
        chorale_send(large, sizeof large, CHORALE_UINT8, 3, comms[rank], NULL);
    receive_from_next(rank);
    return chorale_group_end();
}

Test(lifetime, a_chain_of_waits_names_its_end)
{
    struct errand errands[3];
    config.timeout_s = 2;
    connect_ranks(4, "shm");
    for (int rank = 0; rank < 3; rank++) {
        start(&errands[rank], pass_along, rank);
        usleep(200000); /* so that the rank furthest from the culprit times out first */
    }
    for (int rank = 0; rank < 3; rank++)
        finish(&errands[rank], CHORALE_ERR_TIMEOUT, "for rank 3");
}

/* Rank 0 makes the id, and every rank exits as soon as it can. */
static void live_briefly(int rank, const int id_pipe[2])
{
    if (rank == 0 && chorale_id_create(&id) != CHORALE_OK)
        _exit(1);
    for (int i = 1; rank == 0 && i < size; i++)
        if (write(id_pipe[1], &id, sizeof id) != sizeof id)
            _exit(1);
    if (rank && read(id_pipe[0], &id, sizeof id) != sizeof id)
        _exit(1);
    _exit(join(rank) != CHORALE_OK || destroy(rank) != CHORALE_OK);
}

Test(lifetime, the_maker_of_the_id_may_exit_first)
{
    int id_pipe[2], status;
    cr_assert_eq(pipe(id_pipe), 0);
    size = MOST_RANKS;
    for (int round = 0; round < 60; round++) {
        for (int rank = 0; rank < size; rank++)
            if (fork() == 0)
                live_briefly(rank, id_pipe);
        for (int rank = 0; rank < size; rank++)
            cr_assert(wait(&status) > 0 && status == 0, "a rank failed in round %d", round);
    }
}
