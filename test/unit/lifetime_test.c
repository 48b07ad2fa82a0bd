/* Ranks that come and go at different times. They are threads, except where a process must end. */
#include <criterion/criterion.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/base.h"
#include "test/unit/threads.h"

enum { MESSAGE_BYTES = 200000 };

static char message[MESSAGE_BYTES], received[MESSAGE_BYTES];

TestSuite(lifetime, .init = ranks_set_up, .fini = ranks_tear_down, .timeout = 60);

static chorale_status receive_from_next(int rank)
{
    return chorale_recv(received, MESSAGE_BYTES, CHORALE_UINT8, (rank + 1) % ranks.size,
                        ranks.comms[rank], NULL);
}

static chorale_status send_to_previous(int rank)
{
    return chorale_send(message, MESSAGE_BYTES, CHORALE_UINT8, (rank + ranks.size - 1) % ranks.size,
                        ranks.comms[rank], NULL);
}

static void expect_departure_is_named(const char *transport)
{
    struct rank_thread waiter;
    ranks_connect(2, transport);
    cr_assert_eq(rank_destroy(1), CHORALE_OK);
    rank_thread_start(&waiter, receive_from_next, 0);
    rank_thread_finish(&waiter, CHORALE_ERR_PEER, "has destroyed its communicator");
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
        status = rank_reduce(rank);
    return status == CHORALE_OK ? status : rank_destroy(rank);
}

Test(lifetime, revoke_is_safe_at_any_moment)
{
    for (int round = 0; round < 20; round++) {
        struct rank_thread threads[2];
        ranks_connect(2, "shm");
        for (int rank = 0; rank < 2; rank++)
            rank_thread_start(&threads[rank], reduce_until_it_fails_then_destroy, rank);
        usleep(100 * round);
        cr_assert_eq(chorale_comm_revoke(ranks.comms[0]), CHORALE_OK);
        rank_thread_finish(&threads[0], CHORALE_ERR_ABORTED, "rank 0");
        rank_thread_finish(&threads[1], CHORALE_ERR_PEER, "rank 0");
    }
}

Test(lifetime, destroy_does_not_wait_for_a_late_receiver)
{
    ranks_connect(2, "tcp");
    memset(message, 7, sizeof message);
    cr_assert_eq(send_to_previous(1), CHORALE_OK);
    cr_assert_eq(rank_destroy(1), CHORALE_OK);
    cr_assert_eq(receive_from_next(0), CHORALE_OK);
    cr_assert_arr_eq(received, message, sizeof message);
}

static chorale_status request_a_receive_and_destroy(int rank)
{
    chorale_request *request;
    chorale_group_begin();
    receive_from_next(rank);
    chorale_group_end_request(&request);
    chorale_status status = rank_destroy(rank);
    chorale_request_wait(&request);
    return status;
}

Test(lifetime, abort_ends_a_destroy_that_waits)
{
    struct rank_thread destroyer;
    ranks_connect(2, "tcp");
    rank_thread_start(&destroyer, request_a_receive_and_destroy, 1);
    usleep(300000);
    cr_assert_eq(chorale_comm_abort(ranks.comms[1]), CHORALE_OK);
    rank_thread_finish(&destroyer, CHORALE_ERR_ABORTED, "rank 1");
}

Test(lifetime, an_open_group_keeps_others_off_its_communicator)
{
    struct rank_thread intruder;
    int value = 3, sum = 0;
    ranks_connect(1, NULL);
    chorale_group_begin();
    cr_assert_eq(
        chorale_allreduce(&value, &sum, 1, CHORALE_INT32, CHORALE_SUM, ranks.comms[0], NULL),
        CHORALE_OK);
    cr_assert_eq(chorale_comm_sync(ranks.comms[0]), CHORALE_ERR_USAGE);
    cr_assert_eq(chorale_comm_destroy(ranks.comms[0]), CHORALE_ERR_USAGE);
    rank_thread_start(&intruder, rank_reduce, 0);
    rank_thread_finish(&intruder, CHORALE_ERR_USAGE, "another thread");
    cr_assert_eq(chorale_group_end(), CHORALE_OK);
    cr_assert_eq(sum, 3);
}

Test(lifetime, an_unmatched_send_to_oneself_spares_the_rest_of_its_group)
{
    struct rank_thread receiver;
    ranks_connect(2, "shm");
    rank_thread_start(&receiver, receive_from_next, 0);
    chorale_group_begin();
    cr_assert_eq(chorale_send(message, 1, CHORALE_UINT8, 1, ranks.comms[1], NULL), CHORALE_OK);
    cr_assert_eq(send_to_previous(1), CHORALE_OK);
    cr_assert_eq(chorale_group_end(), CHORALE_ERR_USAGE);
    rank_thread_finish(&receiver, CHORALE_OK, "");
}

static chorale_status pass_along(int rank)
{
    static char large[16 * MIB];
    chorale_group_begin();
    if (rank)
        chorale_send(large, sizeof large, CHORALE_UINT8, 3, ranks.comms[rank], NULL);
    receive_from_next(rank);
    return chorale_group_end();
}

Test(lifetime, a_chain_of_waits_names_its_end)
{
    struct rank_thread threads[3];
    ranks.config.timeout_s = 2;
    ranks_connect(4, "shm");
    for (int rank = 0; rank < 3; rank++) {
        rank_thread_start(&threads[rank], pass_along, rank);
        usleep(200000); /* so that the rank furthest from the culprit times out first */
    }
    for (int rank = 0; rank < 3; rank++)
        rank_thread_finish(&threads[rank], CHORALE_ERR_TIMEOUT, "for rank 3");
}

/* Rank 0 makes the id, and every rank exits as soon as it can. */
static void live_briefly(int rank, const int id_pipe[2])
{
    if (rank == 0 && chorale_id_create(&ranks.id) != CHORALE_OK)
        _exit(1);
    for (int i = 1; rank == 0 && i < ranks.size; i++)
        if (write(id_pipe[1], &ranks.id, sizeof ranks.id) != sizeof ranks.id)
            _exit(1);
    if (rank && read(id_pipe[0], &ranks.id, sizeof ranks.id) != sizeof ranks.id)
        _exit(1);
    _exit(rank_join(rank) != CHORALE_OK || rank_destroy(rank) != CHORALE_OK);
}

Test(lifetime, the_maker_of_the_id_may_exit_first)
{
    int id_pipe[2], status;
    cr_assert_eq(pipe(id_pipe), 0);
    ranks.size = MAX_RANKS;
    for (int round = 0; round < 60; round++) {
        for (int rank = 0; rank < ranks.size; rank++)
            if (fork() == 0)
                live_briefly(rank, id_pipe);
        for (int rank = 0; rank < ranks.size; rank++)
            cr_assert(wait(&status) > 0 && status == 0, "a rank failed in round %d", round);
    }
}

static chorale_status ask_who_is_lost(int rank)
{
    int lost[2], count;
    return chorale_comm_lost_ranks(ranks.comms[rank], lost, &count);
}

static chorale_status await_a_registration(int rank)
{
    static void *memory;
    chorale_registration *registration = NULL;
    chorale_mem_alloc(CHORALE_MEM_HOST, 0, MIB, &memory);
    chorale_mem_register(memory, MIB, ranks.comms[rank], &registration);
    return chorale_registration_wait(registration);
}

static void doze(int number)
{
    (void)number;
    poll(NULL, 0, 300);
}

/* Rank 1 is a stopped process, so it answers nothing. */
static void abort_during(chorale_status (*call)(int), chorale_status wanted)
{
    int id_pipe[2];
    cr_assert_eq(pipe(id_pipe), 0);
    ranks.size = 2;
    ranks.config.timeout_s = 2;
    pid_t peer = fork();
    if (peer == 0)
        _exit(read(id_pipe[0], &ranks.id, sizeof ranks.id) < 0 || rank_join(1) || raise(SIGSTOP));
    cr_assert_eq(chorale_id_create(&ranks.id), CHORALE_OK);
    cr_assert_eq(write(id_pipe[1], &ranks.id, sizeof ranks.id), sizeof ranks.id);
    cr_assert_eq(rank_join(0), CHORALE_OK);
    cr_assert_eq(waitpid(peer, NULL, WUNTRACED), peer);
    struct rank_thread waiter;
    rank_thread_start(&waiter, call, 0);
    usleep(300000);
    signal(SIGUSR2, doze); /* so that the abort is over before the waiter looks again */
    pthread_kill(waiter.thread, SIGUSR2);
    cr_assert_eq(chorale_comm_abort(ranks.comms[0]), CHORALE_OK);
    kill(peer, SIGKILL);
    rank_thread_finish(&waiter, wanted, "");
    ranks.comms[0] = NULL;
}

Test(lifetime, abort_is_safe_while_lost_ranks_are_counted)
{
    abort_during(ask_who_is_lost, CHORALE_OK);
}

Test(lifetime, abort_ends_the_wait_for_a_registration)
{
    abort_during(await_a_registration, CHORALE_ERR_ABORTED);
}

Test(lifetime, bad_shrink_is_refused_and_harms_nothing)
{
    chorale_comm *child;
    int lost[2], count = -1;
    ranks_connect(2, "shm");
    static const int lists[] = {0, 2, -1};
    for (size_t i = 0; i < LENGTH(lists); i++)
        cr_assert_eq(chorale_comm_shrink(ranks.comms[0], lists + i, 1, NULL, &child),
                     CHORALE_ERR_ARGUMENT);
    cr_assert_eq(chorale_comm_shrink(ranks.comms[0], NULL, 1, NULL, &child), CHORALE_ERR_ARGUMENT);
    cr_assert_eq(chorale_comm_shrink(ranks.comms[0], lists, -1, NULL, &child),
                 CHORALE_ERR_ARGUMENT);
    cr_assert(chorale_comm_lost_ranks(ranks.comms[0], lost, &count) == CHORALE_OK && count == 0);
    ranks_run(rank_reduce);
}

Test(lifetime, recent_calls_are_the_last_16_in_order)
{
    char text[2048], byte = 0;
    ranks_connect(1, NULL);
    for (size_t count = 1; count <= 20; count++)
        chorale_broadcast(message, message, count, CHORALE_INT8, 0, ranks.comms[0], NULL);
    chorale_group_begin();
    chorale_send(message, 1, CHORALE_INT8, 0, ranks.comms[0], NULL);
    chorale_recv(&byte, 1, CHORALE_INT8, 0, ranks.comms[0], NULL);
    cr_assert_eq(chorale_group_end(), CHORALE_OK);
    cr_assert_eq(chorale_comm_recent_calls(ranks.comms[0], text, sizeof text), CHORALE_OK);
    cr_assert_eq(strstr(text, "broadcast(count 7, int8, root 0)\nbroadcast(count 8,"), text);
    cr_assert_str_eq(strstr(text, "count 20"), "count 20, int8, root 0)\n"
                                               "a send of 1 bytes to rank 0\n"
                                               "a receive of 1 bytes from rank 0");
    cr_assert_eq(chorale_comm_recent_calls(ranks.comms[0], text, 6), CHORALE_OK);
    cr_assert_str_eq(text, "broad");
}
