#include "bootstrap/socket/connect.h"

#include <errno.h>
#include <string.h>

#include "bootstrap/socket/socket.h"
#include "lib/base.h"
#include "lib/host.h"

/* A crowded listener drops callers, and a full Unix backlog turns them away. */
#define TRIES 8

/* How long a prompt dial still waits for other addresses, once one has refused it. */
#define AFTER_REFUSAL_NS (2 * SECOND)

/* A host often has addresses that lead nowhere, and their errors say least about the peer. */
static int weight_of(int error)
{
    return dial_is_worth_repeating(error, 0) || error == EMFILE || error == ENFILE ? 2
           : error == ECONNREFUSED                                                 ? 1
                                                                                   : 0;
}

static void give_up(struct dial *dial, struct pollfd *attempt)
{
    if (errno == ECONNREFUSED && dial->is_shared[attempt - dial->attempts])
        errno = EHOSTUNREACH;
    if (errno == ECONNREFUSED && dial->error != ECONNREFUSED)
        dial->refused_ns = clock_ns();
    if (weight_of(errno) >= weight_of(dial->error))
        dial->error = errno;

    fd_close(&attempt->fd);
}

static void start_attempt(struct dial *dial, size_t index, struct address address)
{
    struct pollfd *attempt = &dial->attempts[index];
    attempt->fd = socket_open(address.any.sa_family);
    if (attempt->fd < 0 ||
        (connect(attempt->fd, &address.any, address.length) != 0 && errno != EINPROGRESS))
        give_up(dial, attempt);
}

static bool leads_back_here(int fd, const struct endpoint *endpoint)
{
    struct address own = {.length = sizeof own.v6};
    return fd >= 0 && getsockname(fd, &own.any, &own.length) == 0 &&
           memcmp(endpoint_of(&own.any, 0).ip, endpoint->ip, sizeof endpoint->ip) == 0;
}

void dial_start(const struct contact *contact, const struct hello *hello, struct dial *dial)
{
    *dial = (struct dial){.hello = *hello, .error = ENETUNREACH};
    for (size_t i = 0; i < MAX_ENDPOINTS; i++)
        dial->attempts[i] = (struct pollfd){.fd = -1, .events = POLLOUT};
    if (purpose_needs_unix_socket(hello->purpose) || !contact->endpoint_count) {
        start_attempt(dial, 0, contact_unix_address(contact));
        return;
    }
    /* Loopback is the only address worth trying on the same host, and useless from another. */
    bool same_host = contact->host == host_identity();
    for (size_t i = 0; same_host && i < contact->endpoint_count; i++) {
        if (endpoint_is_loopback(&contact->endpoints[i])) {
            start_attempt(dial, i, endpoint_address(&contact->endpoints[i]));
            return;
        }
    }
    for (size_t i = 0; i < contact->endpoint_count; i++) {
        if (!endpoint_is_loopback(&contact->endpoints[i]))
            start_attempt(dial, i, endpoint_address(&contact->endpoints[i]));
        dial->is_shared[i] =
            !same_host && leads_back_here(dial->attempts[i].fd, &contact->endpoints[i]);
    }
}

void dial_cancel(struct dial *dial)
{
    for (size_t i = 0; i < MAX_ENDPOINTS; i++)
        fd_close(&dial->attempts[i].fd);
}

/* H1. A failed connect shows as a failed send. */
static bool say_hello(const struct hello *hello, int fd, struct transcript *transcript)
{
    struct introduction *self = &transcript->dialler;
    *self = (struct introduction){hello->from, hello->to, hello->purpose, hello->topic, {{0}}};
    if (host_random(&self->nonce, sizeof self->nonce) != CHORALE_OK)
        return false;
    struct signed_hello message = {*self, transcript_sign(transcript, &hello->secret, LABEL_HELLO)};
    return (!secret_is_none(&hello->secret) || socket_peer_is_same_user(fd)) &&
           socket_send(fd, &message, sizeof message, 0);
}

/* H3 */
static bool respond(const struct secret *secret, int fd, struct handshake *handshake)
{
    struct transcript *transcript = &handshake->transcript;
    transcript->listener = handshake->challenge.nonce;
    struct sha256_digest response = transcript_sign(transcript, secret, LABEL_RESPONSE);
    errno = EPROTO;
    return signatures_match(handshake->challenge.signature,
                            transcript_sign(transcript, secret, LABEL_CHALLENGE)) &&
           socket_send(fd, &response, sizeof response, 0);
}

/* Returns true once the attempt has won. */
static bool advance_attempt(struct dial *dial, size_t index)
{
    struct pollfd *attempt = &dial->attempts[index];
    struct handshake *handshake = &dial->handshakes[index];
    if (attempt->events == POLLOUT) {
        attempt->events = POLLIN;
        if (say_hello(&dial->hello, attempt->fd, &handshake->transcript))
            return false;
    } else if (socket_receive_more(attempt->fd, &handshake->challenge, sizeof handshake->challenge,
                                   &handshake->received)) {
        if (respond(&dial->hello.secret, attempt->fd, handshake))
            return true;
    } else if (socket_would_block()) {
        return false;
    }
    give_up(dial, attempt);
    return false;
}

enum dial_state dial_advance(struct dial *dial, int *fd)
{
    bool any_ready = socket_poll(dial->attempts, MAX_ENDPOINTS, 0);
    bool is_overdue = dial->is_prompt && dial->error == ECONNREFUSED &&
                      clock_ns() - dial->refused_ns > AFTER_REFUSAL_NS;

    enum dial_state state = DIAL_FAILED;
    for (size_t i = 0; i < MAX_ENDPOINTS; i++) {
        struct pollfd *attempt = &dial->attempts[i];
        if (any_ready && attempt->revents && advance_attempt(dial, i)) {
            *fd = attempt->fd;
            attempt->fd = -1;
            dial_cancel(dial);
            return DIAL_CONNECTED;
        }
        if (is_overdue && attempt->events == POLLOUT)
            fd_close(&attempt->fd);
        if (attempt->fd >= 0)
            state = DIAL_PENDING;
    }
    return state;
}

static int dial_once(const struct contact *contact, const struct hello *hello, uint64_t deadline_ns,
                     int cancel_fd)
{
    struct dial dial;
    dial_start(contact, hello, &dial);
    int fd = -1;
    while (dial_advance(&dial, &fd) == DIAL_PENDING) {
        struct pollfd polls[1 + MAX_ENDPOINTS] = {{.fd = cancel_fd, .events = POLLIN}};
        memcpy(polls + 1, dial.attempts, sizeof dial.attempts);
        if (!socket_poll(polls, LENGTH(polls), deadline_ns) || polls[0].revents) {
            dial.error = polls[0].revents ? ECANCELED : errno;
            dial_cancel(&dial);
        }
    }
    errno = dial.error;
    return fd;
}

bool dial_is_worth_repeating(int error, uint32_t tries)
{
    return tries < TRIES && (error == ECONNRESET || error == EPIPE || error == EAGAIN);
}

int dial_and_wait(const struct contact *contact, const struct hello *hello, uint64_t deadline_ns,
                  int cancel_fd)
{
    for (uint32_t tried = 1;; tried++) {
        int fd = dial_once(contact, hello, deadline_ns, cancel_fd);
        if (fd >= 0 || !dial_is_worth_repeating(errno, tried))
            return fd;
        nanosleep(&(struct timespec){.tv_nsec = (long)MILLISECOND << tried}, NULL);
    }
}
