#include "transports/tcp/splice.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "bootstrap/socket/socket.h"
#include "lib/base.h"
#include "lib/fd.h"

/* It counts towards a limit for each user. If it is refused, the pipe stays smaller. */
#define PIPE_BYTES (512 * KIB)

static bool open_pipe(struct splicer *splicer)
{
    fd_fill_standard();
    splicer->is_open = pipe2(splicer->fds, O_CLOEXEC | O_NONBLOCK) == 0;
    if (splicer->is_open)
        fcntl(splicer->fds[1], F_SETPIPE_SZ, (int)PIPE_BYTES);
    return splicer->is_open;
}

void splicer_close(struct splicer *splicer)
{
    if (splicer->is_open)
        fds_close(splicer->fds, LENGTH(splicer->fds));
    splicer->is_open = false;
}

/* splice() has no flag like MSG_NOSIGNAL, and this may be the application's thread. It can raise
 * the signal even if it has sent some bytes. */
static ssize_t splice_without_signal(const struct splicer *splicer)
{
    sigset_t broken_pipe, before;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    ssize_t sent = splice(splicer->fds[0], NULL, splicer->socket_fd, NULL, splicer->piped_bytes,
                          SPLICE_F_NONBLOCK);
    int error = errno;
    if (sent < 0 ? error == EPIPE : (size_t)sent < splicer->piped_bytes)
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = error;
    return sent;
}

/* If the socket is at fault, the caller's own send finds that. */
static ssize_t give_up(struct splicer *splicer)
{
    splicer_close(splicer);
    splicer->has_failed = true;
    return -1;
}

ssize_t splicer_send(struct splicer *splicer, int socket_fd, const struct iovec *vectors,
                     size_t count)
{
    if (splicer->has_failed || (splicer->piped_bytes && splicer->socket_fd != socket_fd))
        return -1;
    if (!splicer->piped_bytes) {
        ssize_t piped = splicer->is_open || open_pipe(splicer)
                            ? vmsplice(splicer->fds[1], vectors, count, SPLICE_F_NONBLOCK)
                            : -1;
        if (piped <= 0)
            return give_up(splicer);
        splicer->piped_bytes = (size_t)piped;
        splicer->socket_fd = socket_fd;
    }
    ssize_t sent = splice_without_signal(splicer);
    if (sent < 0)
        return socket_would_block() ? 0 : give_up(splicer);
    splicer->piped_bytes -= (size_t)sent;
    return sent;
}
