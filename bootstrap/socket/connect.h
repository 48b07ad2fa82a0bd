/* The initiator's side of handshake.h. */
#ifndef BOOTSTRAP_SOCKET_CONNECT_H
#define BOOTSTRAP_SOCKET_CONNECT_H

#include <poll.h>
#include <stdatomic.h>

#include "bootstrap/socket/handshake.h"
#include "bootstrap/socket/listen_address.h"

/* A connection being made, by a thread that must not block and polls `attempts`. */
struct connector {
    struct hello hello;
    struct pollfd attempts[MAX_ENDPOINTS]; /* unused ones have a negative fd */
    struct handshake {
        struct transcript transcript;
        struct challenge challenge;
        size_t received; /* bytes of the challenge */
    } handshakes[MAX_ENDPOINTS];
    uint64_t refused_ns;
    uint32_t unix_name;
    int error;     /* the errno of the failed attempt that says most */
    bool has_left; /* with ECONNREFUSED: the listener is there, but the destination is not */
    bool is_shared[MAX_ENDPOINTS]; /* this host has that address too, as with Docker's bridge */

    /* May be set after the start, for a peer that has been reached before. A refusal then ends the
     * attempts soon, unless another address has connected. */
    bool is_prompt;
};

enum connect_state { CONNECT_PENDING, CONNECT_DONE, CONNECT_FAILED };

/* Uses the Unix socket if the address has no endpoints. */
void connector_start(const struct listen_address *listen_address, const struct hello *hello,
                     struct connector *connector);
enum connect_state connector_advance(struct connector *connector, int *fd);
void connector_cancel(struct connector *connector);

/* Whether the kernel at some address has accepted the connection. */
bool connector_has_answer(const struct connector *connector);

/* Whether to try again after this errno and so many tries. */
bool connect_is_worth_retrying(int error, uint32_t tries);

/* Blocks, until the deadline or until *cancel is set; `cancel` may be NULL. Returns the socket,
 * or -1 with errno set. */
int connect_and_wait(const struct listen_address *listen_address, const struct hello *hello,
                     uint64_t deadline_ns, const atomic_bool *cancel);

#endif
