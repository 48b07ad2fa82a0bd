#include "bootstrap/socket/listener.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "bootstrap/socket/socket.h"
#include "lib/host.h"
#include "lib/log.h"
#include "lib/status.h"

#define MAX_DOORS (MAX_ENDPOINTS + 1)

/* With this many in their handshakes, one that has been silent for a while is dropped, and tries
 * again if it was a dialler. One that has been challenged must stay, because it may be stopped and
 * will then think itself connected. It ceases to count instead, since it may be a replay. */
#define MAX_CALLERS 64
#define SILENCE_NS (50 * MILLISECOND)

/* The kernel holds a silent caller for this long, and the listener then for as long again. */
#define LONGEST_SILENCE_S 1

/* Bounds the time that a flood of connections can take from the owner's other duties. */
#define EVENTS_PER_CALL 256

struct caller {
    int fd;
    bool is_challenged;
    uint64_t overdue_ns; /* from when on its place may be taken */
    struct transcript transcript;
    size_t received; /* bytes of the next of these: */
    struct signed_hello hello;
    struct sha256_digest response;
};

struct listener {
    struct secret secret;
    uint32_t rank;
    int epoll_fd;
    int doors[MAX_DOORS];
    struct caller *callers;
    size_t capacity;
    bool has_warned;
};

/* An event's number is an index into `doors`, or MAX_DOORS and an index into `callers`. */
static bool watch(struct listener *listener, int fd, size_t number)
{
    struct epoll_event event = {.events = EPOLLIN, .data.u64 = number};
    return epoll_ctl(listener->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

static bool open_door(struct listener *listener, size_t listen_fd, struct address *address)
{
    int *fd = &listener->doors[listen_fd];
    fd_close(fd);
    *fd = socket_open(address->any.sa_family);
    if (*fd >= 0 && address->any.sa_family != AF_UNIX)
        setsockopt(*fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){LONGEST_SILENCE_S}, sizeof(int));
    /* A port that the user has chosen is free again as soon as the last job has left it. */
    if (*fd >= 0 && address->any.sa_family != AF_UNIX && address->v4.sin_port)
        setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    return *fd >= 0 && bind(*fd, &address->any, address->length) == 0 &&
           listen(*fd, SOMAXCONN) == 0 && getsockname(*fd, &address->any, &address->length) == 0 &&
           watch(listener, *fd, listen_fd);
}

static chorale_status open_unix_door(struct listener *listener,
                                     struct listen_address *listen_address)
{
    for (;;) {
        chorale_status status =
            host_random(&listen_address->unix_name, sizeof listen_address->unix_name);
        if (status != CHORALE_OK)
            return status;
        listen_address->unix_name |= 1; /* even names belong to ports */
        struct address address = listen_address_unix_address(listen_address);
        if (open_door(listener, MAX_ENDPOINTS, &address))
            return CHORALE_OK;
        if (errno != EADDRINUSE)
            return fail_errno("listening on a Unix socket");
    }
}

static chorale_status open_doors(struct listener *listener, struct listen_address *listen_address)
{
    listener->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (listener->epoll_fd < 0)
        return fail_errno("creating an epoll descriptor");
    for (size_t i = 0; i < listen_address->endpoint_count; i++) {
        struct address address = endpoint_address(&listen_address->endpoints[i]);
        if (!open_door(listener, i, &address))
            return fail_errno("listening on a TCP socket");
        listen_address->endpoints[i].port =
            address.any.sa_family == AF_INET ? address.v4.sin_port : address.v6.sin6_port;
    }
    if (listener->rank != HELLO_TO_SERVER)
        return open_unix_door(listener, listen_address);
    struct address address = listen_address_unix_address(listen_address);
    return !listen_address->unix_name || open_door(listener, MAX_ENDPOINTS, &address)
               ? CHORALE_OK
               : fail_errno("listening on a Unix socket");
}

chorale_status listener_open(const char *ifnames, const struct secret *secret, uint32_t rank,
                             struct listen_address *listen_address, struct listener **out)
{
    chorale_status status =
        ifnames ? listen_address_from_interfaces(ifnames, listen_address) : CHORALE_OK;
    if (status != CHORALE_OK)
        return status;
    struct listener *listener = malloc(sizeof *listener);
    if (!listener)
        return fail_memory("a listener");
    *listener = (struct listener){.secret = *secret, .rank = rank};
    for (size_t i = 0; i < MAX_DOORS; i++)
        listener->doors[i] = -1;
    status = open_doors(listener, listen_address);
    if (status == CHORALE_OK)
        *out = listener;
    else
        listener_close(listener);
    return status;
}

void listener_close(struct listener *listener)
{
    if (!listener)
        return;
    for (size_t i = 0; i < MAX_DOORS; i++)
        fd_close(&listener->doors[i]);
    for (size_t i = 0; i < listener->capacity; i++)
        fd_close(&listener->callers[i].fd);
    free(listener->callers);
    fd_close(&listener->epoll_fd);
    free(listener);
}

int listener_fd(const struct listener *listener)
{
    return listener->epoll_fd;
}

/* Frees the caller's place, and returns its socket. */
static int detach(struct listener *listener, struct caller *caller)
{
    int fd = caller->fd;
    if (fd >= 0)
        epoll_ctl(listener->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
    *caller = (struct caller){.fd = -1};
    return fd;
}

static void drop(struct listener *listener, struct caller *caller)
{
    int fd = detach(listener, caller);
    fd_close(&fd);
}

/* Returns whether there were any. */
static bool drop_silent(struct listener *listener, uint64_t overdue_ns)
{
    bool any = false;
    for (size_t i = 0; i < listener->capacity; i++) {
        struct caller *caller = &listener->callers[i];
        if (caller->fd >= 0 && !caller->is_challenged && caller->overdue_ns < overdue_ns) {
            drop(listener, caller);
            any = true;
        }
    }
    return any;
}

void listener_sweep(struct listener *listener)
{
    drop_silent(listener, clock_ns() - LONGEST_SILENCE_S * SECOND);
}

/* Returns the first new place, or NULL. */
static struct caller *grow(struct listener *listener)
{
    size_t before = listener->capacity, capacity = max_u64(2 * before, 4);
    struct caller *callers = reallocarray(listener->callers, capacity, sizeof *callers);
    if (!callers)
        return NULL;
    for (size_t i = before; i < capacity; i++)
        callers[i] = (struct caller){.fd = -1};
    listener->callers = callers;
    listener->capacity = capacity;
    return &callers[before];
}

static chorale_status answer_door(struct listener *listener, int listen_fd)
{
    struct caller *caller = NULL, *oldest = NULL;
    size_t count = 0;
    uint64_t now_ns = clock_ns();
    for (size_t i = 0; i < listener->capacity; i++) {
        struct caller *each = &listener->callers[i];
        if (each->fd < 0)
            caller = each;
        else if (each->overdue_ns > now_ns)
            count++;
        else if (!each->is_challenged) {
            count++;
            oldest = oldest && oldest->overdue_ns <= each->overdue_ns ? oldest : each;
        }
    }
    if (count >= MAX_CALLERS && !oldest)
        return CHORALE_OK;
    if (count >= MAX_CALLERS)
        drop(listener, caller = oldest);
    if (!caller && !(caller = grow(listener)))
        return fail_memory("a connection");
    int fd = socket_accept(listen_fd);
    /* Strangers must not use up the descriptors. */
    if (fd < 0 && (errno == EMFILE || errno == ENFILE) && !drop_silent(listener, NEVER))
        return fail_errno("accepting a connection");
    if (fd < 0)
        return CHORALE_OK;
    *caller = (struct caller){.fd = fd, .overdue_ns = deadline_after(SILENCE_NS)};
    if (!watch(listener, fd, MAX_DOORS + (size_t)(caller - listener->callers)))
        drop(listener, caller);
    return CHORALE_OK;
}

/* So that a recorded hello can hold one descriptor at most. */
static bool is_replay(const struct listener *listener, const struct introduction *initiator)
{
    for (size_t i = 0; i < listener->capacity; i++)
        if (listener->callers[i].is_challenged &&
            memcmp(&listener->callers[i].transcript.initiator, initiator, sizeof *initiator) == 0)
            return true;
    return false;
}

/* Nothing that a stranger says may end the wait for ranks, so its user only gets a warning. */
static bool is_stranger(struct listener *listener, int fd)
{
    if (!secret_is_none(&listener->secret) || socket_peer_is_same_user(fd))
        return false;
    if (!listener->has_warned)
        log_line(LOG_WARN, "rank 0 has no secret, and turned away a caller that it cannot tell to "
                           "be this user on this host; if that was a rank, " SECRET_HINT);
    listener->has_warned = true;
    return true;
}

/* H2 */
static bool challenge_caller(struct listener *listener, struct caller *caller)
{
    struct transcript *transcript = &caller->transcript;
    transcript->initiator = caller->hello.initiator;
    if (is_stranger(listener, caller->fd) ||
        !signatures_match(caller->hello.signature,
                          transcript_sign(transcript, &listener->secret, LABEL_HELLO)) ||
        transcript->initiator.to != listener->rank || is_replay(listener, &transcript->initiator) ||
        host_random(&transcript->listener, sizeof transcript->listener) != CHORALE_OK)
        return false;
    struct challenge challenge = {transcript->listener,
                                  transcript_sign(transcript, &listener->secret, LABEL_CHALLENGE)};
    caller->is_challenged = true;
    caller->received = 0;
    return socket_send(caller->fd, &challenge, sizeof challenge, 0);
}

/* Returns true once the caller has proved itself. */
static bool hear_caller(struct listener *listener, struct caller *caller)
{
    bool is_whole = caller->is_challenged
                        ? socket_receive_more(caller->fd, &caller->response,
                                              sizeof caller->response, &caller->received)
                        : socket_receive_more(caller->fd, &caller->hello, sizeof caller->hello,
                                              &caller->received);
    if (!is_whole && socket_would_block()) {
        /* A dialler sends each step in one piece, so half of one earns no protection. */
        caller->overdue_ns = min_u64(caller->overdue_ns, clock_ns());
        return false;
    }
    if (is_whole && !caller->is_challenged) {
        if (challenge_caller(listener, caller))
            return false;
    } else if (is_whole && signatures_match(caller->response, /* H3 */
                                            transcript_sign(&caller->transcript, &listener->secret,
                                                            LABEL_RESPONSE))) {
        return true;
    }
    drop(listener, caller);
    return false;
}

chorale_status listener_next(struct listener *listener, struct hello *hello, int *fd)
{
    *fd = -1;
    struct epoll_event event;
    for (int i = 0; i < EVENTS_PER_CALL && epoll_wait(listener->epoll_fd, &event, 1, 0) == 1; i++) {
        if (event.data.u64 < MAX_DOORS) {
            chorale_status status = answer_door(listener, listener->doors[event.data.u64]);
            if (status != CHORALE_OK)
                return status;
            continue;
        }
        struct caller *caller = &listener->callers[event.data.u64 - MAX_DOORS];
        if (hear_caller(listener, caller)) {
            const struct introduction *initiator = &caller->transcript.initiator;
            *hello = (struct hello){listener->secret, initiator->from, initiator->to,
                                    initiator->service, initiator->tag};
            *fd = detach(listener, caller);
            break;
        }
    }
    return CHORALE_OK;
}
