/* The calling side of hello.h. */
#ifndef BOOTSTRAP_SOCKET_CONNECT_H
#define BOOTSTRAP_SOCKET_CONNECT_H

#include <poll.h>

#include "bootstrap/socket/handshake.h"
#include "bootstrap/socket/listen_address.h"

/* A dial in progress, for a thread that must not block. It polls `attempts`. */
struct connector {
    struct hello hello;
    struct pollfd attempts[MAX_ENDPOINTS]; /* unused ones have a negative fd */
    struct handshake {
        struct transcript transcript;
        struct challenge challenge;
        size_t received; /* bytes of the challenge */
    } handshakes[MAX_ENDPOINTS];
    uint64_t refused_ns;
    int error;                     /* the errno of the failed attempt that says most */
    bool is_shared[MAX_ENDPOINTS]; /* this host has that address too, as with Docker's bridge */

    /* May be set after the start, for a peer that has been reached before. A refusal then ends the
     * dial soon, unless another address has connected. */
    bool is_prompt;
};

enum connect_state { CONNECT_PENDING, CONNECT_DONE, CONNECT_FAILED };

void connector_start(const struct listen_address *listen_address, const struct hello *hello,
                     struct connector *connector);
enum connect_state connector_advance(struct connector *connector, int *fd);
void connector_cancel(struct connector *connector);

/* Whether a dial that has failed with this errno, after so many tries, deserves another. */
bool connect_is_worth_retrying(int error, uint32_t tries);

/* Blocks, until the deadline or until `cancel_fd` is readable; that may be -1. Returns the socket,
 * or -1 with errno set. */
int connect_and_wait(const struct listen_address *listen_address, const struct hello *hello,
                     uint64_t deadline_ns, int cancel_fd);

#endif
