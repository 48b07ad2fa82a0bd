/* Whole transfers on non-blocking stream sockets. On failure errno says why: ETIMEDOUT at the
 * deadline, and ECONNRESET if the other end has closed. */
#ifndef BOOTSTRAP_SOCKET_SOCKET_H
#define BOOTSTRAP_SOCKET_SOCKET_H

#include <poll.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Non-blocking, kept from children, without Nagle's delay, and with the peer timeout that
 * CHORALE_NETWORK_TIMEOUT gives. Both return -1 on failure. */
int socket_open(int family);
int socket_accept(int listen_fd);

/* Two connected Unix sockets of that kind. */
bool socket_open_pair(int fds[2]);

/* The socket fails once the other host has been silent for so long. Its kernel answers for a
 * process that is stopped, until that has more unread than its buffer holds. */
void socket_set_peer_timeout(int fd, uint64_t timeout_ns);

/* Closing a TCP socket then sends a reset, and not the orderly end that an exit sends. */
void socket_reset_on_close(int fd);

/* Whether an errno says that the other host has been silent. */
bool socket_was_cut(int error);

/* The errno's text, with advice if it is that of a cut. */
struct socket_error {
    char text[160];
};

struct socket_error socket_describe_error(int error);

/* What has been written, but has yet to be read (Unix) or to reach the other host (TCP). */
size_t socket_outstanding_bytes(int fd);

/* What a TCP socket has yet to send, or 0 if it never will. The kernel gives up on a closed socket
 * after a while, and a stopped peer may be later. */
size_t socket_unsent_bytes(int fd);

/* False at the deadline. */
bool socket_poll(struct pollfd *polls, size_t count, uint64_t deadline_ns);

/* As socket_poll(), but false with ECANCELED soon after *cancel is set. `cancel` may be NULL. */
bool socket_poll_unless(struct pollfd *polls, size_t count, const atomic_bool *cancel,
                        uint64_t deadline_ns);

/* The same, until `fd` is readable. */
bool socket_await(int fd, const atomic_bool *cancel, uint64_t deadline_ns);

bool socket_send(int fd, const void *data, size_t bytes, uint64_t deadline_ns);
bool socket_receive(int fd, void *data, size_t bytes, uint64_t deadline_ns);

/* Reads what has come, and returns whether *done has reached `bytes`. If not, errno says why. */
bool socket_receive_more(int fd, void *data, size_t bytes, size_t *done);

/* Whether this is a Unix socket, and the kernel vouches that the other end is the same user. If
 * not, errno is EACCES. */
bool socket_peer_is_same_user(int fd);

#define MAX_PASSED_FDS 160

/* As send(). Over a Unix socket, the descriptors travel with the first byte. */
ssize_t socket_send_with_fds(int fd, const void *data, size_t bytes, const int *fds,
                             size_t fd_count);

/* As recv(). *fd_count falls short of what was sent if this process has run out of descriptors. */
ssize_t socket_receive_with_fds(int fd, void *data, size_t bytes, int fds[MAX_PASSED_FDS],
                                size_t *fd_count);

/* Whether the last call failed only because it would have blocked. */
bool socket_would_block(void);

#endif
