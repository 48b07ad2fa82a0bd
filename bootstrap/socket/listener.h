/* The listener's side of handshake.h. It never blocks, so an outsider cannot delay a job. */
#ifndef BOOTSTRAP_SOCKET_LISTENER_H
#define BOOTSTRAP_SOCKET_LISTENER_H

#include "bootstrap/socket/handshake.h"
#include "bootstrap/socket/listen_address.h"

struct listener;

/* The secret that admits a hello to `to`, or NULL if there is no such destination. */
typedef const struct secret *secret_lookup(void *context, uint64_t to);

/* As a `unix_name`: any that is free. */
#define ANY_UNIX_NAME 1

/* Listens on the address's endpoints and Unix socket, and fills in what was left open. */
chorale_status listener_open(struct listen_address *address, secret_lookup *find_secret,
                             void *context, struct listener **out);
void listener_close(struct listener *listener);

/* Readable when listener_next() has work. */
int listener_fd(const struct listener *listener);

/* Drops pending connections that have been silent for long, and accepts again if that was paused
 * for lack of room. It is due every second or so. */
void listener_sweep(struct listener *listener);

/* Gives an admitted connection, which the caller then owns, or -1 in *fd if there is none yet. */
chorale_status listener_next(struct listener *listener, struct hello *hello, int *fd);

#endif
