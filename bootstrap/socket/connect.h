/* The calling side of hello.h. */
#ifndef BOOTSTRAP_SOCKET_CONNECT_H
#define BOOTSTRAP_SOCKET_CONNECT_H

#include <poll.h>

#include "bootstrap/socket/handshake.h"
#include "bootstrap/socket/listen_address.h"

/* A dial in progress, for a thread that must not block. It polls `attempts`. */
struct dial {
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

enum dial_state { DIAL_PENDING, DIAL_CONNECTED, DIAL_FAILED };

void dial_start(const struct contact *contact, const struct hello *hello, struct dial *dial);
enum dial_state dial_advance(struct dial *dial, int *fd);
void dial_cancel(struct dial *dial);

/* Whether a dial that has failed with this errno, after so many tries, deserves another. */
bool dial_is_worth_repeating(int error, uint32_t tries);

/* Blocks, until the deadline or until `cancel_fd` is readable; that may be -1. Returns the socket,
 * or -1 with errno set. */
int dial_and_wait(const struct contact *contact, const struct hello *hello, uint64_t deadline_ns,
                  int cancel_fd);

#endif
