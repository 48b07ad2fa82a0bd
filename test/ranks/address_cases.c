/* Ranks that rendezvous at a host:port. They use loopback, so these cases are for layouts of one
 * node. */
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "test/harness/clock.h"
#include "test/ranks/environment.h"
#include "test/ranks/refusal.h"
#include "test/support/process.h"

#define SECRET "a secret for this test"

/* Collective. Ends the team's communicators too. */
static int reserve_port(struct team *team, const char *format, char address[64])
{
    unsigned port;
    int fd = process_reserve_port(&port);
    if (fd < 0)
        die("cannot reserve a port");
    snprintf(address, 64, format, port);
    MPI_Bcast(address, 64, MPI_CHAR, 0, team->mpi);
    team_disconnect(team);
    return fd;
}

static chorale_status join(struct team *team, const char *address, const char *secret,
                           double timeout_s)
{
    chorale_config config = team_config(team);
    config.timeout_s = timeout_s;
    return chorale_comm_init_address(address, secret, team->rank, team->size, &config,
                                     &team->comms[0]);
}

/* The address and secret have blanks and line ends, as if read from files. */
static void ranks_meet_at_an_address_in_any_order_and_again(struct team *team)
{
    char address[64];
    int fd = reserve_port(team, " LocalHost:%u\r\n", address);
    for (int late = 0; late < 2 && team_disconnect(team); late++) {
        if (team->rank == late)
            sleep_s(0.1);
        EXPECT_OK(join(team, address, team->rank ? SECRET "\r\n" : SECRET, 0));
        expect_usable();
    }
    close(fd);
}

static void wrong_secret_at_an_address_is_turned_away_and_harms_nobody(struct team *team)
{
    char address[64];
    int fd = reserve_port(team, "127.0.0.1:%u", address);
    if (team->rank == 1 && expect_status(join(team, address, "another secret altogether", 0),
                                         CHORALE_ERR_PEER, "the wrong secret"))
        expect_mention("secret");
    EXPECT_OK(join(team, address, SECRET, 0));
    expect_usable();
    close(fd);
}

static void one_user_needs_no_secret_unless_rank_0_has_one(struct team *team)
{
    char address[64];
    int fd = reserve_port(team, "127.0.0.1:%u", address);
    EXPECT_OK(join(team, address, NULL, 0));
    expect_usable();
    team_disconnect(team);
    if (team->rank == 1 &&
        expect_status(join(team, address, NULL, 0), CHORALE_ERR_ARGUMENT, "having no secret"))
        expect_mention("CHORALE_SECRET");
    environment_push("CHORALE_SECRET", SECRET);
    EXPECT_OK(join(team, address, team->rank ? NULL : SECRET, 0));
    environment_pop();
    expect_usable();
    close(fd);
}

static void absent_rank_0_at_an_address_is_named_and_can_be_given_up(struct team *team)
{
    char address[64];
    int fd = reserve_port(team, "127.0.0.1:%u", address);
    if (team->rank == 1) {
        if (expect_status(join(team, address, SECRET, 0.2), CHORALE_ERR_TIMEOUT, "the wait"))
            expect(error_mentions_rank(0) && error_mentions(address), "%s", chorale_last_error());
        chorale_config config = team_config(team);
        chorale_comm *comm;
        config.nonblocking = 1;
        EXPECT_OK(chorale_comm_init_address(address, SECRET, 1, 2, &config, &comm));
        expect_status(chorale_comm_status(comm), CHORALE_IN_PROGRESS, "the status");
        EXPECT_OK(chorale_comm_abort(comm));
    }
    wait_for_ranks(team->mpi);
    close(fd);
}

static void bad_address_or_secret_is_refused(struct team *team)
{
    static const char *const addresses[] = {
        "",      "127.0.0.1",       ":80",       "127.0.0.1:", "::1:80", "127.0.0.1:0",
        "[::1]", "127.0.0.1:65536", "[::1]:80x", NULL};
    char address[64];
    int fd = reserve_port(team, "127.0.0.1:%u", address);
    for (int i = 0; i < LENGTH(addresses); i++)
        EXPECT_REFUSAL("address", join(team, addresses[i], SECRET, 1));
    EXPECT_REFUSAL("secret", join(team, address, "short                    ", 1));
    listen(fd, 1);
    if (expect_status(join(team, address, SECRET, 1), CHORALE_ERR_SYSTEM, "a port in use"))
        expect_mention("port");
    close(fd);
}

const struct rank_case address_cases[] = {
    CASE(ranks_meet_at_an_address_in_any_order_and_again, SHARING | ONE_PROCESS, 1),
    CASE(wrong_secret_at_an_address_is_turned_away_and_harms_nobody, SHARING, 2),
    CASE(one_user_needs_no_secret_unless_rank_0_has_one, SHARING, 2),
    CASE(absent_rank_0_at_an_address_is_named_and_can_be_given_up, SHARING, 2),
    CASE(bad_address_or_secret_is_refused, ONE_PROCESS, 1),
    {0},
};
