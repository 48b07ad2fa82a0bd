/* Sending pages through a pipe, as the tcp transport does for GPU ranks. */
#include <criterion/criterion.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "lib/base.h"
#include "transports/tcp/splice.h"

static char sent[4 * MIB], received[sizeof sent];

static ssize_t send_from(struct splicer *splicer, int fd, size_t start)
{
    return splicer_send(splicer, fd, &(struct iovec){sent + start, sizeof sent - start}, 1);
}

static void make_pair(int fds[2])
{
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
}

Test(splice, full_socket_keeps_the_pipe_and_loses_nothing)
{
    struct splicer splicer = {0};
    int fds[2], others[2];
    make_pair(fds);
    make_pair(others);
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (char)(i % 251);
    size_t done = 0, got = 0, stalls = 0;
    for (int round = 0; round < 100000 && got < sizeof sent; round++) {
        ssize_t bytes = done < sizeof sent ? send_from(&splicer, fds[0], done) : 0;
        cr_assert_geq(bytes, 0);
        done += (size_t)bytes;
        if (bytes)
            continue;
        if (done < sizeof sent) {
            stalls++;
            cr_assert_eq(send_from(&splicer, others[0], 0), -1);
        }
        bytes = read(fds[1], received + got, sizeof received - got);
        cr_assert_gt(bytes, 0);
        got += (size_t)bytes;
    }
    cr_assert(stalls && got == sizeof sent && memcmp(sent, received, sizeof sent) == 0);
    cr_assert_gt(send_from(&splicer, others[0], 0), 0);
    splicer_close(&splicer);
}

Test(splice, closed_peer_raises_no_signal)
{
    struct splicer splicer = {0};
    int fds[2];
    make_pair(fds);
    close(fds[1]);
    signal(SIGPIPE, SIG_DFL);
    cr_assert_eq(send_from(&splicer, fds[0], 0), -1);
    cr_assert(splicer.has_failed && !splicer.is_open);
}
