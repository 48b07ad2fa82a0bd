/* Sending a large frame's bytes with no copy. The socket takes references to their pages, by way of
 * a pipe. That is safe because a lane's credits keep the bytes unchanged until the peer has them,
 * and pages that are released before then are never reused. */
#ifndef TRANSPORTS_TCP_SPLICE_H
#define TRANSPORTS_TCP_SPLICE_H

#include <stdbool.h>
#include <sys/types.h>
#include <sys/uio.h>

/* One pipe serves all of a network's sockets. Starts zeroed. */
struct splicer {
    bool is_open, has_failed;
    int fds[2];
    int socket_fd;      /* that the bytes in the pipe are for */
    size_t piped_bytes; /* the first of those that were last given for it */
};

/* Sends from `vectors`, which must go on from the bytes that the socket has taken so far. Returns
 * how many it has taken now, or -1 if the caller must copy them instead: because the pipe is in use
 * for a socket that is full, or splicing does not work. */
ssize_t splicer_send(struct splicer *splicer, int socket_fd, const struct iovec *vectors,
                     size_t count);

void splicer_close(struct splicer *splicer);

#endif
