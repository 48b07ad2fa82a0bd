/* The handshake, over loopback. */
#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "bootstrap/socket/connect.h"
#include "bootstrap/socket/listener.h"
#include "bootstrap/socket/socket.h"
#include "lib/base.h"
#include "lib/host.h"
#include "lib/log.h"

static const struct hello good = {.secret = {{1, 2, 3}}, .from = 5, .to = 3};
static struct listener *listener;
static struct listen_address listen_address, unix_address;
static struct connector last_connector;

static const struct secret *find_secret(void *secret, uint64_t to)
{
    return to == good.to ? secret : NULL;
}

static void listen_with(const struct secret *secret)
{
    cr_assert_eq(listen_address_from_interfaces("lo", &listen_address), CHORALE_OK);
    listen_address.unix_name = ANY_UNIX_NAME;
    cr_assert_eq(listener_open(&listen_address, find_secret, (void *)secret, &listener),
                 CHORALE_OK);
    unix_address = listen_address;
    unix_address.endpoint_count = 0;
}

static void open_listener(void)
{
    listen_with(&good.secret);
}

static void close_listener(void)
{
    listener_close(listener);
}

TestSuite(listener, .init = open_listener, .fini = close_listener);

/* Steps both ends until the initiator is admitted or has failed. */
static bool admits(const struct listen_address *address, struct hello hello)
{
    struct connector connector;
    struct hello received;
    int connected = -1, admitted = -1;
    enum connect_state state = CONNECT_PENDING;
    connector_start(address, &hello, &connector);
    for (uint64_t end = deadline_after(5 * SECOND); state != CONNECT_FAILED && admitted < 0;) {
        cr_assert_lt(clock_ns(), end);
        if (state == CONNECT_PENDING)
            state = connector_advance(&connector, &connected);
        cr_assert_eq(listener_next(listener, &received, &admitted), CHORALE_OK);
    }
    bool is_admitted = admitted >= 0;
    cr_assert(!is_admitted ||
              (received.from == hello.from &&
               !memcmp(&received.nonce, &connector.hello.nonce, sizeof received.nonce)));
    last_connector = connector;
    fd_close(&connected);
    fd_close(&admitted);
    return is_admitted;
}

Test(listener, admits_the_secret_over_tcp_and_unix_sockets)
{
    cr_assert(admits(&listen_address, good));
    cr_assert(admits(&unix_address, good));
}

Test(listener, turns_away_a_wrong_secret)
{
    struct hello hello = good;
    hello.secret.bytes[15] = 1;
    cr_assert_not(admits(&listen_address, hello));
    cr_assert_not(last_connector.has_left);
}

/* The ranks of a job have one secret, and number their destinations alike. */
Test(listener, turns_away_a_hello_for_another_process_at_the_same_address)
{
    listen_address.unix_name += 2;
    cr_assert_not(admits(&listen_address, good));
    cr_assert_not(last_connector.has_left);
    listen_address.unix_name = 0;
    cr_assert_not(admits(&listen_address, good));
}

Test(listener, without_a_name_takes_a_forwarded_port_but_no_hello_for_a_rank)
{
    close_listener();
    cr_assert_eq(listen_address_from_interfaces("lo", &listen_address), CHORALE_OK);
    cr_assert_eq(listener_open(&listen_address, find_secret, (void *)&good.secret, &listener),
                 CHORALE_OK);
    listen_address.unix_name = 2 * 29500;
    cr_assert(admits(&listen_address, good));
    listen_address.unix_name++;
    cr_assert_not(admits(&listen_address, good));
}

Test(listener, says_that_a_rank_has_left_only_to_those_who_know_its_name)
{
    struct hello hello = good;
    hello.to++;
    cr_assert_not(admits(&listen_address, hello));
    cr_assert(last_connector.has_left && last_connector.error == ECONNREFUSED);
    listen_address.unix_name += 2;
    cr_assert_not(admits(&listen_address, hello));
    cr_assert(!last_connector.has_left && last_connector.error == ECONNRESET);
}

Test(listener, is_not_held_up_by_silent_connections)
{
    int silent[100];
    struct address address = endpoint_address(&listen_address.endpoints[0]);
    for (size_t i = 0; i < LENGTH(silent); i++) {
        silent[i] = socket(address.any.sa_family, SOCK_STREAM, 0);
        cr_assert_eq(connect(silent[i], &address.any, address.length), 0);
    }
    cr_assert(admits(&listen_address, good));
    for (size_t i = 0; i < LENGTH(silent); i++)
        fd_close(&silent[i]);
}

Test(listener, lists_the_interfaces_when_one_is_unknown)
{
    struct listen_address unused;
    cr_assert_eq(listen_address_from_interfaces("lo,nosuch0", &unused), CHORALE_ERR_ARGUMENT);
    const char *message = chorale_last_error();
    cr_assert(strstr(message, "nosuch0") && strstr(message, "there are: lo"), "%s", message);
}

Test(listener, admits_a_crowd_that_is_slow_to_confirm)
{
    struct connector connectors[100];
    int connected[LENGTH(connectors)], fd;
    size_t admitted = 0;
    for (size_t i = 0; i < LENGTH(connectors); i++) {
        connected[i] = -1;
        connector_start(&listen_address, &good, &connectors[i]);
        cr_assert_eq(connector_advance(&connectors[i], &connected[i]), CONNECT_PENDING);
    }
    uint64_t confirm_ns = deadline_after(200 * MILLISECOND), end_ns = deadline_after(5 * SECOND);
    while (admitted < LENGTH(connectors) && clock_ns() < end_ns) {
        cr_assert_eq(listener_next(listener, &(struct hello){0}, &fd), CHORALE_OK);
        admitted += fd >= 0;
        fd_close(&fd);
        for (size_t i = 0; i < LENGTH(connectors) && clock_ns() > confirm_ns; i++)
            if (connected[i] < 0)
                cr_assert_neq(connector_advance(&connectors[i], &connected[i]), CONNECT_FAILED);
    }
    cr_assert_eq(admitted, LENGTH(connectors));
    for (size_t i = 0; i < LENGTH(connectors); i++)
        fd_close(&connected[i]);
}

/* Gives the listener a turn, in which it must admit nobody. */
static void expect_no_admission(void)
{
    int fd;
    socket_poll(&(struct pollfd){listener_fd(listener), POLLIN, 0}, 1, deadline_after(SECOND));
    cr_assert(listener_next(listener, &(struct hello){0}, &fd) == CHORALE_OK && fd < 0);
}

static struct signed_hello hello_with_nonce(unsigned char nonce)
{
    struct transcript transcript = {
        .initiator = {.to = good.to, .unix_name = listen_address.unix_name, .nonce = {{nonce}}}};
    return (struct signed_hello){transcript.initiator,
                                 transcript_sign(&transcript, &good.secret, LABEL_HELLO)};
}

static int send_hello(struct signed_hello hello)
{
    struct address address = endpoint_address(&listen_address.endpoints[0]);
    int fd = socket(address.any.sa_family, SOCK_STREAM, 0);
    cr_assert_eq(connect(fd, &address.any, address.length), 0);
    cr_assert(socket_send(fd, &hello, sizeof hello, NEVER));
    return fd;
}

static void expect_hang_up(int fd)
{
    cr_assert_not(socket_receive(fd, &(char){0}, 1, NEVER));
    fd_close(&fd);
}

Test(listener, turns_away_a_hello_that_was_altered, .timeout = 10)
{
    for (size_t i = 0; i < sizeof(struct signed_hello); i++) {
        struct signed_hello hello = hello_with_nonce(1);
        struct challenge challenge;
        ((char *)&hello)[i] ^= 1;
        int fd = send_hello(hello);
        expect_no_admission();
        if (hello.initiator.to != good.to) /* it is told that there is no such destination */
            cr_assert(socket_receive(fd, &challenge, sizeof challenge, NEVER) &&
                      !memcmp(&challenge, &(struct challenge){0}, sizeof challenge));
        expect_hang_up(fd);
    }
}

Test(listener, turns_away_a_response_that_is_replayed_or_reflected, .timeout = 10)
{
    struct sha256_digest earlier = {0};
    for (int is_replayed = 0; is_replayed < 2; is_replayed++) {
        struct signed_hello hello = hello_with_nonce(1);
        struct challenge challenge;
        int fd = send_hello(hello);
        expect_no_admission();
        cr_assert(socket_receive(fd, &challenge, sizeof challenge, NEVER));
        socket_send(fd, is_replayed ? &earlier : &challenge.signature, sizeof earlier, NEVER);
        expect_no_admission();
        expect_hang_up(fd);
        earlier = transcript_sign(&(struct transcript){hello.initiator, challenge.nonce},
                                  &good.secret, LABEL_RESPONSE);
    }
}

Test(listener, is_not_held_up_by_recorded_hellos)
{
    int replays[100];
    for (size_t i = 0; i < LENGTH(replays); i++)
        replays[i] = send_hello(hello_with_nonce((unsigned char)i));
    cr_assert(admits(&listen_address, good));
    for (size_t i = 0; i < LENGTH(replays); i++)
        fd_close(&replays[i]);
}

Test(listener, must_prove_itself_to_the_initiator, .timeout = 10)
{
    struct listen_address impostor = unix_address;
    impostor.unix_name += 2;
    struct address address = listen_address_unix(&impostor);
    int listen_fd = socket(AF_UNIX, SOCK_STREAM, 0), connected = -1;
    cr_assert(bind(listen_fd, &address.any, address.length) == 0 && listen(listen_fd, 1) == 0);
    struct connector connector;
    connector_start(&impostor, &(struct hello){good.secret, .to = good.to}, &connector);
    cr_assert_eq(connector_advance(&connector, &connected), CONNECT_PENDING);
    int fd = accept(listen_fd, NULL, NULL);
    struct signed_hello hello;
    cr_assert(socket_receive(fd, &hello, sizeof hello, NEVER));
    socket_send(fd, &(struct challenge){.signature = hello.signature}, sizeof(struct challenge), 0);
    cr_assert(connector_advance(&connector, &connected) == CONNECT_FAILED &&
              connector.error == EPROTO);
    expect_hang_up(fd);
    fd_close(&listen_fd);
}

Test(listener, keeps_a_initiator_that_stops_before_its_response)
{
    struct connector connector;
    int connected = -1, admitted = -1;
    connector_start(&listen_address, &good, &connector);
    socket_poll(connector.attempts, MAX_ENDPOINTS, NEVER);
    cr_assert_eq(connector_advance(&connector, &connected), CONNECT_PENDING);
    expect_no_admission();
    socket_poll(NULL, 0, deadline_after(1200 * MILLISECOND)); /* past LONGEST_SILENCE_S */
    listener_sweep(listener);
    cr_assert_eq(connector_advance(&connector, &connected), CONNECT_DONE);
    socket_poll(&(struct pollfd){listener_fd(listener), POLLIN, 0}, 1, deadline_after(SECOND));
    cr_assert(listener_next(listener, &(struct hello){0}, &admitted) == CHORALE_OK &&
              admitted >= 0);
    fd_close(&connected);
    fd_close(&admitted);
}

static void listen_without_a_secret(void)
{
    close_listener();
    static const struct secret none;
    listen_with(&none);
    log_set_level(LOG_OFF);
}

Test(listener, without_a_secret_admits_nobody_over_tcp, .timeout = 10)
{
    listen_without_a_secret();
    cr_assert(admits(&unix_address, (struct hello){.to = good.to}));
    struct transcript zeros = {.initiator = {.to = good.to, .unix_name = listen_address.unix_name}};
    struct secret none = {0};
    int fd = send_hello(
        (struct signed_hello){zeros.initiator, transcript_sign(&zeros, &none, LABEL_HELLO)});
    expect_no_admission();
    expect_hang_up(fd);
}

Test(listener, without_a_secret_neither_end_trusts_another_user)
{
    const struct hello hello = {.to = good.to};
    struct connector connector;
    int fd = -1;
    listen_without_a_secret();
    if (geteuid() != 0 || seteuid(1) != 0)
        cr_skip_test("changing the user needs root");
    connector_start(&unix_address, &hello, &connector);
    cr_assert(connector_advance(&connector, &fd) == CONNECT_FAILED && connector.error == EACCES);

    /* The kernel notes the user at the connect. */
    connector_start(&unix_address, &hello, &connector);
    cr_assert_eq(seteuid(0), 0);
    cr_assert_eq(connector_advance(&connector, &fd), CONNECT_PENDING);
    expect_no_admission();
    cr_assert(connector_advance(&connector, &fd) == CONNECT_FAILED &&
              connector.error == ECONNRESET);
}
