#include "bootstrap/socket/connect.h"

#include <errno.h>
#include <string.h>

#include "bootstrap/socket/socket.h"
#include "lib/base.h"
#include "lib/host.h"

/* A crowded listener drops connections, and a full Unix backlog turns them away. */
#define TRIES 8

/* How long a prompt connector still waits for other addresses, once one has refused it. */
#define AFTER_REFUSAL_NS (2 * SECOND)

/* A host often has addresses that lead nowhere, and their errors say least about the peer. */
static int error_priority(int error)
{
    return connect_is_worth_retrying(error, 0) || error == EMFILE || error == ENFILE ? 2
           : error == ECONNREFUSED                                                   ? 1
                                                                                     : 0;
}

static void fail_attempt(struct connector *connector, struct pollfd *attempt)
{
    if (errno == ECONNREFUSED && connector->is_shared[attempt - connector->attempts])
        errno = EHOSTUNREACH;
    if (errno == ECONNREFUSED && connector->error != ECONNREFUSED)
        connector->refused_ns = clock_ns();
    if (error_priority(errno) >= error_priority(connector->error))
        connector->error = errno;

    fd_close(&attempt->fd);
}

static void start_attempt(struct connector *connector, size_t index, struct address address)
{
    struct pollfd *attempt = &connector->attempts[index];
    attempt->fd = socket_open(address.any.sa_family);
    if (attempt->fd < 0 ||
        (connect(attempt->fd, &address.any, address.length) != 0 && errno != EINPROGRESS))
        fail_attempt(connector, attempt);
}

static bool is_own_address(int fd, const struct endpoint *endpoint)
{
    struct address own = {.length = sizeof own.v6};
    return fd >= 0 && getsockname(fd, &own.any, &own.length) == 0 &&
           memcmp(endpoint_of(&own.any, 0).ip, endpoint->ip, sizeof endpoint->ip) == 0;
}

void connector_start(const struct listen_address *listen_address, const struct hello *hello,
                     struct connector *connector)
{
    *connector = (struct connector){
        .hello = *hello, .unix_name = listen_address->unix_name, .error = ENETUNREACH};
    for (size_t i = 0; i < MAX_ENDPOINTS; i++)
        connector->attempts[i] = (struct pollfd){.fd = -1, .events = POLLOUT};
    if (!listen_address->endpoint_count) {
        start_attempt(connector, 0, listen_address_unix(listen_address));
        return;
    }
    /* Loopback is the only address worth trying on the same host, and useless from another. */
    bool same_host = listen_address->host == host_identity();
    for (size_t i = 0; same_host && i < listen_address->endpoint_count; i++) {
        if (endpoint_is_loopback(&listen_address->endpoints[i])) {
            start_attempt(connector, i, endpoint_address(&listen_address->endpoints[i]));
            return;
        }
    }
    for (size_t i = 0; i < listen_address->endpoint_count; i++) {
        if (!endpoint_is_loopback(&listen_address->endpoints[i]))
            start_attempt(connector, i, endpoint_address(&listen_address->endpoints[i]));
        connector->is_shared[i] =
            !same_host && is_own_address(connector->attempts[i].fd, &listen_address->endpoints[i]);
    }
}

void connector_cancel(struct connector *connector)
{
    for (size_t i = 0; i < MAX_ENDPOINTS; i++)
        fd_close(&connector->attempts[i].fd);
}

bool connector_has_answer(const struct connector *connector)
{
    for (size_t i = 0; i < MAX_ENDPOINTS; i++)
        if (connector->attempts[i].fd >= 0 && connector->attempts[i].events == POLLIN)
            return true;
    return false;
}

/* H1. A failed connect shows as a failed send. */
static bool send_hello(const struct connector *connector, int fd, struct transcript *transcript)
{
    const struct hello *hello = &connector->hello;
    struct introduction *self = &transcript->initiator;
    *self = (struct introduction){hello->from,          hello->to, hello->service, hello->tag,
                                  connector->unix_name, {{0}}};
    if (host_random(&self->nonce, sizeof self->nonce) != CHORALE_OK)
        return false;
    struct signed_hello message = {*self, transcript_sign(transcript, &hello->secret, LABEL_HELLO)};
    return (!secret_is_none(&hello->secret) || socket_peer_is_same_user(fd)) &&
           socket_send(fd, &message, sizeof message, 0);
}

/* H3 */
static bool respond(struct connector *connector, int fd, struct handshake *handshake)
{
    const struct secret *secret = &connector->hello.secret;
    struct transcript *transcript = &handshake->transcript;
    connector->hello.nonce = transcript->listener = handshake->challenge.nonce;
    struct sha256_digest response = transcript_sign(transcript, secret, LABEL_RESPONSE);
    bool has_left = signatures_match(handshake->challenge.signature, (struct sha256_digest){0});
    connector->has_left |= has_left;
    errno = has_left ? ECONNREFUSED : EPROTO;
    return signatures_match(handshake->challenge.signature,
                            transcript_sign(transcript, secret, LABEL_CHALLENGE)) &&
           socket_send(fd, &response, sizeof response, 0);
}

/* Returns true once the attempt has won. */
static bool advance_attempt(struct connector *connector, size_t index)
{
    struct pollfd *attempt = &connector->attempts[index];
    struct handshake *handshake = &connector->handshakes[index];
    if (attempt->events == POLLOUT) {
        attempt->events = POLLIN;
        if (send_hello(connector, attempt->fd, &handshake->transcript))
            return false;
    } else if (socket_receive_more(attempt->fd, &handshake->challenge, sizeof handshake->challenge,
                                   &handshake->received)) {
        if (respond(connector, attempt->fd, handshake))
            return true;
    } else if (socket_would_block()) {
        return false;
    }
    fail_attempt(connector, attempt);
    return false;
}

enum connect_state connector_advance(struct connector *connector, int *fd)
{
    bool any_ready = socket_poll(connector->attempts, MAX_ENDPOINTS, 0);
    bool is_overdue = connector->is_prompt && connector->error == ECONNREFUSED &&
                      clock_ns() - connector->refused_ns > AFTER_REFUSAL_NS;

    enum connect_state state = CONNECT_FAILED;
    for (size_t i = 0; i < MAX_ENDPOINTS; i++) {
        struct pollfd *attempt = &connector->attempts[i];
        if (any_ready && attempt->revents && advance_attempt(connector, i)) {
            *fd = attempt->fd;
            attempt->fd = -1;
            connector_cancel(connector);
            return CONNECT_DONE;
        }
        if (is_overdue && attempt->events == POLLOUT)
            fd_close(&attempt->fd);
        if (attempt->fd >= 0)
            state = CONNECT_PENDING;
    }
    if (!connector->has_left)
        return state;
    connector_cancel(connector); /* the listener itself has answered */
    connector->error = ECONNREFUSED;
    return CONNECT_FAILED;
}

static int connect_once(const struct listen_address *listen_address, const struct hello *hello,
                        uint64_t deadline_ns, const atomic_bool *cancel)
{
    struct connector connector;
    connector_start(listen_address, hello, &connector);
    int fd = -1;
    while (connector_advance(&connector, &fd) == CONNECT_PENDING) {
        if (!socket_poll_unless(connector.attempts, MAX_ENDPOINTS, cancel, deadline_ns)) {
            connector.error = errno;
            connector_cancel(&connector);
        }
    }
    errno = connector.error;
    return fd;
}

bool connect_is_worth_retrying(int error, uint32_t tries)
{
    return tries < TRIES && (error == ECONNRESET || error == EPIPE || error == EAGAIN);
}

int connect_and_wait(const struct listen_address *listen_address, const struct hello *hello,
                     uint64_t deadline_ns, const atomic_bool *cancel)
{
    for (uint32_t tried = 1;; tried++) {
        int fd = connect_once(listen_address, hello, deadline_ns, cancel);
        if (fd >= 0 || !connect_is_worth_retrying(errno, tried))
            return fd;
        nanosleep(&(struct timespec){.tv_nsec = (long)MILLISECOND << tried}, NULL);
    }
}
