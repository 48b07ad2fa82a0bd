/* The handshake, over loopback. */
#include <criterion/criterion.h>
#include <string.h>

#include "bootstrap/dial.h"
#include "bootstrap/listener.h"
#include "bootstrap/socket.h"
#include "lib/base.h"
#include "lib/host.h"

static const struct hello good = {.secret = {{1, 2, 3}}, .from = 5, .to = 3};
static struct listener *listener;
static struct contact contact;

static void open_listener(void)
{
    cr_assert_eq(listener_open("lo", &good.secret, good.to, &contact, &listener), CHORALE_OK);
}

static void close_listener(void)
{
    listener_close(listener);
}

TestSuite(listener, .init = open_listener, .fini = close_listener);

/* Steps both ends until the dialler is admitted or has failed. */
static bool admits(struct hello hello)
{
    struct dial dial;
    struct hello heard;
    int dialled = -1, admitted = -1;
    enum dial_state state = DIAL_PENDING;
    dial_start(&contact, &hello, &dial);
    for (uint64_t end = deadline_after(5 * SECOND); state != DIAL_FAILED && admitted < 0;) {
        cr_assert_lt(clock_ns(), end);
        if (state == DIAL_PENDING)
            state = dial_advance(&dial, &dialled);
        cr_assert_eq(listener_next(listener, &heard, &admitted), CHORALE_OK);
    }
    bool is_admitted = admitted >= 0;
    cr_assert(!is_admitted || heard.from == hello.from);
    fd_close(&dialled);
    fd_close(&admitted);
    return is_admitted;
}

Test(listener, admits_the_secret_over_tcp_and_unix_sockets)
{
    struct hello hello = good;
    cr_assert(admits(hello));
    hello.purpose = PURPOSE_FETCH;
    cr_assert(admits(hello));
}

Test(listener, turns_away_a_wrong_secret_or_rank)
{
    struct hello wrong_secret = good, wrong_rank = good;
    wrong_secret.secret.bytes[15] = 1;
    wrong_rank.to++;
    cr_assert_not(admits(wrong_secret));
    cr_assert_not(admits(wrong_rank));
}

Test(listener, is_not_held_up_by_silent_callers)
{
    int silent[100];
    struct address address = endpoint_address(&contact.endpoints[0]);
    for (size_t i = 0; i < LENGTH(silent); i++) {
        silent[i] = socket(address.any.sa_family, SOCK_STREAM, 0);
        cr_assert_eq(connect(silent[i], &address.any, address.length), 0);
    }
    cr_assert(admits(good));
    for (size_t i = 0; i < LENGTH(silent); i++)
        fd_close(&silent[i]);
}

Test(listener, lists_the_interfaces_when_one_is_unknown)
{
    struct contact unused;
    cr_assert_eq(contact_from_interfaces("lo,nosuch0", &unused), CHORALE_ERR_ARGUMENT);
    const char *message = chorale_last_error();
    cr_assert(strstr(message, "nosuch0") && strstr(message, "there are: lo"), "%s", message);
}

Test(listener, admits_a_crowd_that_is_slow_to_confirm)
{
    struct dial dials[100];
    int dialled[LENGTH(dials)], fd;
    size_t admitted = 0;
    for (size_t i = 0; i < LENGTH(dials); i++) {
        dialled[i] = -1;
        dial_start(&contact, &good, &dials[i]);
        cr_assert_eq(dial_advance(&dials[i], &dialled[i]), DIAL_PENDING);
    }
    uint64_t confirm_ns = deadline_after(200 * MILLISECOND), end_ns = deadline_after(5 * SECOND);
    while (admitted < LENGTH(dials) && clock_ns() < end_ns) {
        cr_assert_eq(listener_next(listener, &(struct hello){0}, &fd), CHORALE_OK);
        admitted += fd >= 0;
        fd_close(&fd);
        for (size_t i = 0; i < LENGTH(dials) && clock_ns() > confirm_ns; i++)
            if (dialled[i] < 0)
                cr_assert_neq(dial_advance(&dials[i], &dialled[i]), DIAL_FAILED);
    }
    cr_assert_eq(admitted, LENGTH(dials));
    for (size_t i = 0; i < LENGTH(dials); i++)
        fd_close(&dialled[i]);
}
