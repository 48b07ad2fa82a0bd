#include "lib/process.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "lib/fd.h"
#include "lib/host.h"
#include "lib/status.h"

/* Returns the socket, or -1 with errno set. */
static int open_socket(uint64_t token, bool binds)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    int length =
        snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "chorale-process-%" PRIx64, token);
    const struct sockaddr *address = (const struct sockaddr *)&name;
    socklen_t bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    fd_fill_standard();
    int fd = fd_keep_from_children(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (fd >= 0 && (binds ? bind(fd, address, bytes) : connect(fd, address, bytes)) != 0) {
        int cause = errno;
        fd_close(&fd);
        errno = cause;
    }
    return fd;
}

chorale_status process_announce(void)
{
    int fd = open_socket(host_process_token(), true);
    if (fd >= 0)
        shutdown(fd, SHUT_RD); /* so that nobody can queue datagrams on it */
    return fd >= 0 || errno == EADDRINUSE ? CHORALE_OK : fail_errno("opening a Unix socket");
}

bool process_has_ended(uint64_t token)
{
    int fd = open_socket(token, false);
    bool has_ended = fd < 0 && errno == ECONNREFUSED;
    fd_close(&fd);
    return has_ended;
}
