/* Start-ups that go wrong, and strangers. */
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <stdlib.h>
#include <string.h>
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
    struct errand errands[2];
    ranks.config.timeout_s = 0.5;
    open_rendezvous(4);
    for (int i = 0; i < 2; i++)
        errand_start(&errands[i], rank_join, 2 * i);
    for (int i = 0; i < 2; i++)
        errand_finish(&errands[i], CHORALE_ERR_TIMEOUT, "for rank 1, rank 3;");
}

Test(start_up, warns_of_a_late_rank_and_then_goes_on, .init = cr_redirect_stderr)
{
    struct errand errands[2];
    char log[512] = "";
    setenv("CHORALE_LOG", "warn", 1);
    setenv("CHORALE_WARN_AFTER", "100ms", 1);
    open_rendezvous(2);
    errand_start(&errands[0], rank_join, 0);
    for (int i = 0; i < 500 && !fgets(log, sizeof log, cr_get_redirected_stderr()); i++)
        usleep(10000);
    cr_assert(strstr(log, "for rank 1"), "the log has \"%s\"", log);
    errand_start(&errands[1], rank_join, 1);
    for (int i = 0; i < 2; i++)
        errand_finish(&errands[i], CHORALE_OK, "");
}

static chorale_status join_as_rank_0_or_1(int rank)
{
    return chorale_comm_init_id(&ranks.id, rank != 0, 3, &ranks.config, &ranks.comms[rank]);
}

Test(start_up, names_a_rank_that_two_claim)
{
    struct errand errands[3];
    open_rendezvous(3);
    for (int rank = 0; rank < 3; rank++)
        errand_start(&errands[rank], join_as_rank_0_or_1, rank);
    for (int rank = 0; rank < 3; rank++)
        errand_finish(&errands[rank], CHORALE_ERR_MISMATCH, "both claim to be rank 1");
}

Test(start_up, names_a_rank_of_another_version)
{
    struct errand errand;
    struct unique_id unique_id;
    struct rendezvous rendezvous = {.timeout_ns = 10 * SECOND, .cancel_fds = {-1, -1}};
    struct round_header round_header = {.version = 990807, .size = 2, .timeout_ns = NEVER};
    open_rendezvous(2);
    memcpy(&unique_id, &ranks.id, sizeof unique_id);
    errand_start(&errand, rank_join, 0);
    cr_assert_eq(rendezvous_join(&unique_id, 1, &rendezvous), CHORALE_OK);
    cr_assert(socket_send(rendezvous.fd, &round_header, sizeof round_header, 0));
    errand_finish(&errand, CHORALE_ERR_MISMATCH, "990807");
    cr_assert(strstr(errand.error, "version") && strstr(errand.error, "rank 1"));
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

enum { STRANGERS_PER_DOOR = 90, MOST_STRANGERS = 8 * STRANGERS_PER_DOOR };

static int strangers[MOST_STRANGERS], stranger_count;

/* A third send nothing, a third half a hello, and the rest garbage that reads as huge lengths. */
static void pester(const struct address *listen_fd)
{
    char garbage[4096];
    memset(garbage, 0xff, sizeof garbage);
    for (int i = 0; i < STRANGERS_PER_DOOR; i++) {
        int fd = strangers[stranger_count++] = socket(listen_fd->any.sa_family, SOCK_STREAM, 0);
        cr_assert_eq(connect(fd, &listen_fd->any, listen_fd->length), 0);
        if (i % 3)
            send(fd, garbage, i % 3 == 1 ? sizeof(struct hello) / 2 : sizeof garbage, MSG_NOSIGNAL);
    }
}

/* These are the listeners of this process, on loopback or Unix sockets. */
static void pester_own_listeners(int expected)
{
    struct address doors[8];
    int count = 0;
    for (int fd = 0; fd < 1024 && count < 8; fd++) {
        int listens = 0;
        doors[count].length = sizeof doors->local;
        if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) ==
                0 &&
            listens && getsockname(fd, &doors[count].any, &doors[count].length) == 0)
            count += doors[count].any.sa_family != AF_UNIX ||
                     strncmp(doors[count].local.sun_path + 1, "chorale-", 8) == 0;
    }
    cr_assert_eq(count, expected);
    while (count)
        pester(&doors[--count]);
}

static void expect_strangers_dropped(void)
{
    uint64_t deadline_ns = deadline_after(10 * SECOND);
    for (char byte; stranger_count; close(strangers[--stranger_count])) {
        int fd = strangers[stranger_count - 1];
        cr_assert(socket_await(fd, NULL, 0, deadline_ns), "stranger %d stays", stranger_count - 1);
        cr_assert_leq(recv(fd, &byte, 1, 0), 0, "a stranger got an answer");
    }
}

Test(start_up, drops_strangers_and_is_neither_delayed_nor_harmed)
{
    open_rendezvous(2);
    ranks.config.transports = "tcp";
    pester_own_listeners(1);
    uint64_t start_ns = clock_ns();
    ranks_run(rank_join);
    uint64_t took_ns = clock_ns() - start_ns;
    usleep(100000); /* for the root to close, which those that it never accepted learn by sending */
    for (int i = 0; i < stranger_count; i++)
        send(strangers[i], "", 1, MSG_NOSIGNAL);
    pester_own_listeners(4);
    start_ns = clock_ns();
    ranks_run(rank_reduce); /* which makes the links */
    cr_assert_lt(took_ns + clock_ns() - start_ns, SECOND);
    expect_strangers_dropped();
    ranks_run(rank_reduce);
    ranks_run(rank_destroy);
}
