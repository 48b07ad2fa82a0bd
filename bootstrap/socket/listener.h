/* The answering side of hello.h. It never blocks, so a stranger cannot delay a job. */
#ifndef BOOTSTRAP_SOCKET_LISTENER_H
#define BOOTSTRAP_SOCKET_LISTENER_H

#include "bootstrap/socket/handshake.h"
#include "bootstrap/socket/listen_address.h"

struct listener;

/* Admits those who hold `secret` and ask for `rank`. Without `ifnames`, the contact says where to
 * listen, and for a root that includes any Unix socket. */
chorale_status listener_open(const char *ifnames, const struct secret *secret, uint32_t rank,
                             struct listen_address *listen_address, struct listener **out);
void listener_close(struct listener *listener);

/* Readable when listener_next() has work. */
int listener_fd(const struct listener *listener);

/* Drops callers that have been silent for long. It is due every second or so. */
void listener_sweep(struct listener *listener);

/* Gives an admitted connection, which the caller then owns, or -1 in *fd if there is none yet. */
chorale_status listener_next(struct listener *listener, struct hello *hello, int *fd);

#endif
