#include "bootstrap/socket/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "lib/base.h"
#include "lib/fd.h"
#include "lib/settings.h"

#define CANCEL_POLL_NS (10 * MILLISECOND)

static void set_option(int fd, int level, int name, uint64_t value)
{
    setsockopt(fd, level, name, &(int){(int)min_u64(value, INT_MAX)}, sizeof(int));
}

void socket_set_peer_timeout(int fd, uint64_t timeout_ns)
{
    const uint64_t longest_idle_s = 600;
    bool has_limit = timeout_ns != NEVER;
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, has_limit);
    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT,
               has_limit ? divide_up(timeout_ns, MILLISECOND) : 0);
    if (!has_limit)
        return;
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE,
               clamp_u64(timeout_ns / SECOND / 2, 1, longest_idle_s));
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 1);
}

void socket_reset_on_close(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
}

int socket_open(int family)
{
    fd_fill_standard();
    int fd = fd_keep_from_children(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (fd >= 0 && family != AF_UNIX) {
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
        socket_set_peer_timeout(fd, settings_network_timeout_ns());
    }
    return fd;
}

int socket_accept(int listen_fd)
{
    fd_fill_standard();
    return fd_keep_from_children(accept4(listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

bool socket_open_pair(int fds[2])
{
    fd_fill_standard();
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) != 0)
        return false;
    for (int i = 0; i < 2; i++)
        fds[i] = fd_keep_from_children(fds[i]);
    if (fds[0] < 0 || fds[1] < 0)
        fds_close(fds, 2);
    return fds[0] >= 0 && fds[1] >= 0;
}

bool socket_was_cut(int error)
{
    return error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH;
}

struct socket_error socket_describe_error(int error)
{
    struct socket_error description;
    errno = error;
    snprintf(description.text, sizeof description.text, "%m%s",
             socket_was_cut(error) ? "; its host is down or the network is cut, and "
                                     "CHORALE_NETWORK_TIMEOUT sets the limit"
                                   : "");
    return description;
}

size_t socket_outstanding_bytes(int fd)
{
    int bytes = 0;
    return ioctl(fd, SIOCOUTQ, &bytes) == 0 ? (size_t)bytes : 0;
}

size_t socket_unsent_bytes(int fd)
{
    int bytes = 0;
    bool is_broken = socket_poll(&(struct pollfd){.fd = fd}, 1, 0);
    return !is_broken && ioctl(fd, SIOCOUTQNSD, &bytes) == 0 ? (size_t)bytes : 0;
}

bool socket_would_block(void)
{
    return errno == EAGAIN || errno == EINTR;
}

bool socket_poll(struct pollfd *polls, size_t count, uint64_t deadline_ns)
{
    for (;;) {
        uint64_t now = clock_ns();
        uint64_t left_ns = deadline_ns > now ? min_u64(deadline_ns - now, CLOCK_TICK_NS) : 0;
        int ready = poll(polls, count, (int)divide_up(left_ns, MILLISECOND));
        if (ready > 0)
            return true;
        if (ready < 0 && errno != EINTR)
            return false;
        if (!left_ns) {
            errno = ETIMEDOUT;
            return false;
        }
    }
}

static bool await(int fd, short events, uint64_t deadline_ns)
{
    return socket_poll(&(struct pollfd){.fd = fd, .events = events}, 1, deadline_ns);
}

bool socket_poll_unless(struct pollfd *polls, size_t count, const atomic_bool *cancel,
                        uint64_t deadline_ns)
{
    while (
        !socket_poll(polls, count,
                     cancel ? min_u64(deadline_ns, deadline_after(CANCEL_POLL_NS)) : deadline_ns)) {
        if (cancel && *cancel)
            errno = ECANCELED;
        if (errno != ETIMEDOUT || clock_ns() >= deadline_ns)
            return false;
    }
    return true;
}

bool socket_await(int fd, const atomic_bool *cancel, uint64_t deadline_ns)
{
    return socket_poll_unless(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, cancel, deadline_ns);
}

bool socket_send(int fd, const void *data, size_t bytes, uint64_t deadline_ns)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t sent = send(fd, (const char *)data + done, bytes - done, MSG_NOSIGNAL);
        if (sent >= 0)
            done += (size_t)sent;
        else if (!socket_would_block() || !await(fd, POLLOUT, deadline_ns))
            return false;
    }
    return true;
}

bool socket_receive_more(int fd, void *data, size_t bytes, size_t *done)
{
    while (*done < bytes) {
        ssize_t got = recv(fd, (char *)data + *done, bytes - *done, 0);
        if (got == 0)
            errno = ECONNRESET;
        if (got <= 0)
            return false;
        *done += (size_t)got;
    }
    return true;
}

bool socket_receive(int fd, void *data, size_t bytes, uint64_t deadline_ns)
{
    for (size_t done = 0; !socket_receive_more(fd, data, bytes, &done);)
        if (!socket_would_block() || !await(fd, POLLIN, deadline_ns))
            return false;
    return true;
}

/* In a user namespace that leaves users out, they all appear as `nobody`. */
static bool names_one_user(uid_t uid)
{
    const uid_t nobody = 65534;
    char map[64] = "";
    int fd = uid == nobody ? open("/proc/self/uid_map", O_RDONLY | O_CLOEXEC) : -1;
    bool maps_all = fd >= 0 && read(fd, map, sizeof map - 1) > 0 && strstr(map, " 4294967295");
    fd_close(&fd);
    return uid != nobody || maps_all;
}

bool socket_peer_is_same_user(int fd)
{
    struct ucred peer; /* any other kind of socket gives a uid of -1 */
    bool is_same = getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
                   peer.uid == geteuid() && names_one_user(peer.uid);
    errno = EACCES;
    return is_same;
}

union fd_buffer {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(MAX_PASSED_FDS * sizeof(int))];
};

ssize_t socket_send_with_fds(int fd, const void *data, size_t bytes, const int *fds,
                             size_t fd_count)
{
    if (!fd_count)
        return send(fd, data, bytes, MSG_NOSIGNAL);
    size_t fds_bytes = fd_count * sizeof *fds;
    union fd_buffer buffer = {.bytes = ""};
    buffer.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(fds_bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(buffer.bytes + CMSG_LEN(0), fds, fds_bytes);
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)data, bytes},
                             .msg_iovlen = 1,
                             .msg_control = &buffer,
                             .msg_controllen = CMSG_SPACE(fds_bytes)};
    return sendmsg(fd, &message, MSG_NOSIGNAL);
}

ssize_t socket_receive_with_fds(int fd, void *data, size_t bytes, int fds[MAX_PASSED_FDS],
                                size_t *fd_count)
{
    union fd_buffer buffer;
    struct msghdr message = {.msg_iov = &(struct iovec){data, bytes},
                             .msg_iovlen = 1,
                             .msg_control = &buffer,
                             .msg_controllen = sizeof buffer};
    fd_fill_standard();
    ssize_t got = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *header = got > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    bool has_fds = header && header->cmsg_type == SCM_RIGHTS;
    *fd_count = has_fds ? (header->cmsg_len - CMSG_LEN(0)) / sizeof *fds : 0;
    memcpy(fds, buffer.bytes + CMSG_LEN(0), *fd_count * sizeof *fds);
    for (size_t i = 0; i < *fd_count; i++)
        fd_keep_from_children(fds[i]);
    return got;
}
