/* Start-ups that go wrong, and outsiders. */
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bootstrap/rendezvous/client.h"
#include "lib/base.h"
#include "lib/host.h"
#include "test/unit/threads.h"

TestSuite(start_up, .init = ranks_set_up, .fini = ranks_tear_down, .timeout = 60);

static void open_rendezvous(int size)
{
    ranks.size = size;
    cr_assert_eq(chorale_id_create(&ranks.id), CHORALE_OK);
}

Test(start_up, names_the_ranks_that_never_arrive)
{
    struct rank_thread threads[2];
    ranks.config.timeout_s = 0.5;
    open_rendezvous(4);
    for (int i = 0; i < 2; i++)
        rank_thread_start(&threads[i], rank_join, 2 * i);
    for (int i = 0; i < 2; i++)
        rank_thread_finish(&threads[i], CHORALE_ERR_TIMEOUT, "for rank 1, rank 3;");
}

Test(start_up, warns_of_a_late_rank_and_then_goes_on, .init = cr_redirect_stderr)
{
    struct rank_thread threads[2];
    char log[512] = "";
    setenv("CHORALE_LOG", "warn", 1);
    setenv("CHORALE_WARN_AFTER", "100ms", 1);
    open_rendezvous(2);
    rank_thread_start(&threads[0], rank_join, 0);
    for (int i = 0; i < 500 && !fgets(log, sizeof log, cr_get_redirected_stderr()); i++)
        usleep(10000);
    cr_assert(strstr(log, "for rank 1"), "the log has \"%s\"", log);
    rank_thread_start(&threads[1], rank_join, 1);
    for (int i = 0; i < 2; i++)
        rank_thread_finish(&threads[i], CHORALE_OK, "");
}

static chorale_status join_as_rank_0_or_1(int rank)
{
    return chorale_comm_init_id(&ranks.id, rank != 0, 3, &ranks.config, &ranks.comms[rank]);
}

Test(start_up, names_a_rank_that_two_claim)
{
    struct rank_thread threads[3];
    open_rendezvous(3);
    for (int rank = 0; rank < 3; rank++)
        rank_thread_start(&threads[rank], join_as_rank_0_or_1, rank);
    for (int rank = 0; rank < 3; rank++)
        rank_thread_finish(&threads[rank], CHORALE_ERR_MISMATCH, "both claim to be rank 1");
}

Test(start_up, names_a_rank_of_another_version)
{
    struct rank_thread thread;
    struct unique_id unique_id;
    struct rendezvous rendezvous = {.timeout_ns = 10 * SECOND};
    struct round_header round_header = {.version = 990807, .size = 2, .timeout_ns = NEVER};
    open_rendezvous(2);
    memcpy(&unique_id, &ranks.id, sizeof unique_id);
    rank_thread_start(&thread, rank_join, 0);
    cr_assert_eq(rendezvous_join(&unique_id, 1, &rendezvous), CHORALE_OK);
    cr_assert(socket_send(rendezvous.fd, &round_header, sizeof round_header, 0));
    rank_thread_finish(&thread, CHORALE_ERR_MISMATCH, "990807");
    cr_assert(strstr(thread.error, "version") && strstr(thread.error, "rank 1"));
    fd_close(&rendezvous.fd);
}

Test(start_up, names_a_setting_that_differs)
{
    open_rendezvous(2);
    ranks.config.nonblocking = true;
    cr_assert_eq(rank_join(0), CHORALE_OK);
    setenv("CHORALE_DEPTH", "8", 1);
    cr_assert_eq(rank_join(1), CHORALE_OK);
    for (int rank = 0; rank < 2; rank++) {
        cr_assert_eq(chorale_comm_sync(ranks.comms[rank]), CHORALE_ERR_MISMATCH);
        cr_assert(strstr(chorale_last_error(), "differ in CHORALE_DEPTH"), "%s",
                  chorale_last_error());
    }
}

Test(start_up, refuses_too_many_ranks_at_once)
{
    open_rendezvous(1);
    cr_assert_eq(chorale_comm_init_id(&ranks.id, 0, CHORALE_MAX_RANKS + 1, NULL, ranks.comms),
                 CHORALE_ERR_ARGUMENT);
    cr_assert(strstr(chorale_last_error(), "1048576"));
    cr_assert_eq(rank_join(0), CHORALE_OK);
}

/* Returns the exit status. The id's maker passes it on in shared memory. */
static int run_one_of_many(int rank, int size, chorale_id *id, atomic_bool *has_id)
{
    char node[16];
    snprintf(node, sizeof node, "node%d", rank / 8);
    setenv("CHORALE_NODE", node, 1);
    setenv("CHORALE_LOG", "error", 1);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, 128});
    if (rank == 0)
        *has_id = chorale_id_create(id) == CHORALE_OK;
    for (int i = 0; i < 3000 && !*has_id; i++)
        usleep(20000);
    chorale_comm *comm;
    int sum = rank;
    ranks.config.transports = "shm,tcp";
    ranks.config.timeout_s = 50;
    if (chorale_comm_init_id(id, rank, size, &ranks.config, &comm) ||
        chorale_allreduce(&sum, &sum, 1, CHORALE_INT32, CHORALE_SUM, comm, NULL) ||
        chorale_comm_destroy(comm))
        return fprintf(stderr, "rank %d: %s\n", rank, chorale_last_error()), 1;
    return sum != size * (size - 1) / 2;
}

Test(start_up, needs_no_descriptor_for_each_rank)
{
    enum { RANKS = 256 };
    struct {
        chorale_id id;
        atomic_bool has_id;
    } *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(shared, MAP_FAILED);
    for (int rank = RANKS; rank--;) {
        pid_t child = fork();
        cr_assert_geq(child, 0);
        if (!child)
            _exit(run_one_of_many(rank, RANKS, &shared->id, &shared->has_id));
    }
    int successes = 0;
    for (int status; wait(&status) > 0;)
        successes += status == 0;
    cr_assert_eq(successes, RANKS);
}

enum { OUTSIDERS_PER_LISTENER = 90, MAX_OUTSIDERS = 8 * OUTSIDERS_PER_LISTENER };

static int outsiders[MAX_OUTSIDERS], outsider_count;

/* A third send nothing, a third half a hello, and the rest garbage that reads as huge lengths. */
static void flood(const struct address *address)
{
    char garbage[4096];
    memset(garbage, 0xff, sizeof garbage);
    for (int i = 0; i < OUTSIDERS_PER_LISTENER; i++) {
        int fd = outsiders[outsider_count++] = socket(address->any.sa_family, SOCK_STREAM, 0);
        cr_assert_eq(connect(fd, &address->any, address->length), 0);
        if (i % 3)
            send(fd, garbage, i % 3 == 1 ? sizeof(struct hello) / 2 : sizeof garbage, MSG_NOSIGNAL);
    }
}

/* These are the listeners of this process, on loopback or Unix sockets. */
static void flood_own_listeners(int expected)
{
    struct address addresses[8];
    int count = 0;
    for (int fd = 0; fd < 1024 && count < 8; fd++) {
        int listens = 0;
        addresses[count].length = sizeof addresses->local;
        if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) ==
                0 &&
            listens && getsockname(fd, &addresses[count].any, &addresses[count].length) == 0)
            count += addresses[count].any.sa_family != AF_UNIX ||
                     strncmp(addresses[count].local.sun_path + 1, "chorale-", 8) == 0;
    }
    cr_assert_eq(count, expected);
    while (count)
        flood(&addresses[--count]);
}

static void expect_outsiders_dropped(void)
{
    uint64_t deadline_ns = deadline_after(10 * SECOND);
    for (char byte; outsider_count; close(outsiders[--outsider_count])) {
        int fd = outsiders[outsider_count - 1];
        cr_assert(socket_await(fd, NULL, deadline_ns), "outsider %d stays", outsider_count - 1);
        cr_assert_leq(recv(fd, &byte, 1, 0), 0, "an outsider got an answer");
    }
}

Test(start_up, drops_outsiders_and_is_neither_delayed_nor_harmed)
{
    open_rendezvous(2);
    ranks.config.transports = "tcp";
    flood_own_listeners(1);
    uint64_t start_ns = clock_ns();
    ranks_run(rank_join);
    uint64_t took_ns = clock_ns() - start_ns;
    usleep(
        100000); /* for the server to close, which those that it never accepted learn by sending */
    for (int i = 0; i < outsider_count; i++)
        send(outsiders[i], "", 1, MSG_NOSIGNAL);
    flood_own_listeners(2);
    start_ns = clock_ns();
    ranks_run(rank_reduce); /* which makes the links */
    cr_assert_lt(took_ns + clock_ns() - start_ns, SECOND);
    expect_outsiders_dropped();
    ranks_run(rank_reduce);
    ranks_run(rank_destroy);
}
