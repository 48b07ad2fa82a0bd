#include "bootstrap/socket/listener.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "bootstrap/socket/socket.h"
#include "lib/host.h"
#include "lib/log.h"
#include "lib/status.h"

#define MAX_LISTEN_FDS (MAX_ENDPOINTS + 1)

/* With this many connections in their handshakes, one that has been silent for a while is dropped;
 * a real initiator tries again. One that has been challenged must stay, because its process may be
 * stopped and will then think itself connected. It ceases to count instead, as it may be a replay.
 * Once descriptors are scarce it does so later, which bounds a crowd of slow ranks too. */
#define MAX_PENDING 32
#define SILENCE_NS (50 * MILLISECOND)
#define CHALLENGED_SILENCE_NS (2 * SECOND)

/* The kernel holds a silent connection for this long, and the listener then for as long again. */
#define LONGEST_SILENCE_S 1

/* Bounds the time that a flood of connections can take from the owner's other duties. */
#define EVENTS_PER_CALL 256

struct pending_conn {
    int fd;
    bool is_challenged;
    uint64_t overdue_ns;  /* from when on its entry may be taken */
    struct secret secret; /* once it is challenged */
    struct transcript transcript;
    size_t received; /* bytes of the next of these: */
    struct signed_hello hello;
    struct sha256_digest response;
};

struct listener {
    secret_lookup *find_secret;
    void *context;
    uint32_t unix_name;
    int epoll_fd;
    int listen_fds[MAX_LISTEN_FDS];
    struct pending_conn *pending;
    size_t capacity;
    bool has_warned;
    uint64_t paused_until_ns; /* 0 unless challenged connections leave no room to accept */
};

/* An event's number is an index into `listen_fds`, or MAX_LISTEN_FDS and an index
 * into `pending`. */
static bool watch(struct listener *listener, int fd, size_t number)
{
    struct epoll_event event = {.events = EPOLLIN, .data.u64 = number};
    return epoll_ctl(listener->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

static bool open_listen_fd(struct listener *listener, size_t index, struct address *address)
{
    int *fd = &listener->listen_fds[index];
    fd_close(fd);
    *fd = socket_open(address->any.sa_family);
    if (*fd >= 0 && address->any.sa_family != AF_UNIX)
        setsockopt(*fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){LONGEST_SILENCE_S}, sizeof(int));
    /* A port that the user has chosen is free again as soon as the last job has left it. */
    if (*fd >= 0 && address->any.sa_family != AF_UNIX && address->v4.sin_port)
        setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    return *fd >= 0 && bind(*fd, &address->any, address->length) == 0 &&
           listen(*fd, SOMAXCONN) == 0 && getsockname(*fd, &address->any, &address->length) == 0 &&
           watch(listener, *fd, index);
}

static chorale_status open_unix_listen_fd(struct listener *listener,
                                          struct listen_address *listen_address)
{
    for (;;) {
        chorale_status status =
            host_random(&listen_address->unix_name, sizeof listen_address->unix_name);
        if (status != CHORALE_OK)
            return status;
        listen_address->unix_name |= 1; /* even names belong to ports */
        struct address address = listen_address_unix(listen_address);
        if (open_listen_fd(listener, MAX_ENDPOINTS, &address))
            return CHORALE_OK;
        if (errno != EADDRINUSE)
            return fail_errno("listening on a Unix socket");
    }
}

static chorale_status open_listen_fds(struct listener *listener,
                                      struct listen_address *listen_address)
{
    fd_fill_standard();
    listener->epoll_fd = fd_keep_from_children(epoll_create1(EPOLL_CLOEXEC));
    if (listener->epoll_fd < 0)
        return fail_errno("creating an epoll descriptor");
    for (size_t i = 0; i < listen_address->endpoint_count; i++) {
        struct address address = endpoint_address(&listen_address->endpoints[i]);
        if (!open_listen_fd(listener, i, &address))
            return fail_errno("listening on a TCP socket");
        listen_address->endpoints[i].port =
            address.any.sa_family == AF_INET ? address.v4.sin_port : address.v6.sin6_port;
    }
    if (listen_address->unix_name == ANY_UNIX_NAME)
        return open_unix_listen_fd(listener, listen_address);
    struct address address = listen_address_unix(listen_address);
    return !listen_address->unix_name || open_listen_fd(listener, MAX_ENDPOINTS, &address)
               ? CHORALE_OK
               : fail_errno("listening on a Unix socket");
}

chorale_status listener_open(struct listen_address *address, secret_lookup *find_secret,
                             void *context, struct listener **out)
{
    struct listener *listener = malloc(sizeof *listener);
    if (!listener)
        return fail_memory("a listener");
    *listener = (struct listener){.find_secret = find_secret, .context = context};
    for (size_t i = 0; i < MAX_LISTEN_FDS; i++)
        listener->listen_fds[i] = -1;
    chorale_status status = open_listen_fds(listener, address);
    listener->unix_name = address->unix_name;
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
    for (size_t i = 0; i < MAX_LISTEN_FDS; i++)
        fd_close(&listener->listen_fds[i]);
    for (size_t i = 0; i < listener->capacity; i++)
        fd_close(&listener->pending[i].fd);
    free(listener->pending);
    fd_close(&listener->epoll_fd);
    free(listener);
}

int listener_fd(const struct listener *listener)
{
    return listener->epoll_fd;
}

/* With 0 it accepts again. */
static void pause_until(struct listener *listener, uint64_t until_ns)
{
    for (size_t i = 0; i < MAX_LISTEN_FDS && !until_ns != !listener->paused_until_ns; i++)
        epoll_ctl(listener->epoll_fd, EPOLL_CTL_MOD, listener->listen_fds[i],
                  &(struct epoll_event){.events = until_ns ? 0 : EPOLLIN, .data.u64 = i});
    listener->paused_until_ns = until_ns;
}

/* Frees the connection's entry, and returns its socket. */
static int detach(struct listener *listener, struct pending_conn *conn)
{
    int fd = conn->fd;
    if (fd >= 0)
        epoll_ctl(listener->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
    *conn = (struct pending_conn){.fd = -1};
    pause_until(listener, 0);
    return fd;
}

static void drop(struct listener *listener, struct pending_conn *conn)
{
    int fd = detach(listener, conn);
    fd_close(&fd);
}

/* Returns whether there were any. */
static bool drop_silent(struct listener *listener, uint64_t overdue_ns)
{
    bool any = false;
    for (size_t i = 0; i < listener->capacity; i++) {
        struct pending_conn *conn = &listener->pending[i];
        if (conn->fd >= 0 && !conn->is_challenged && conn->overdue_ns < overdue_ns) {
            drop(listener, conn);
            any = true;
        }
    }
    return any;
}

void listener_sweep(struct listener *listener)
{
    drop_silent(listener, clock_ns() - LONGEST_SILENCE_S * SECOND);
    if (clock_ns() >= listener->paused_until_ns)
        pause_until(listener, 0);
}

/* Returns the first new entry, or NULL. */
static struct pending_conn *grow(struct listener *listener)
{
    size_t before = listener->capacity, capacity = max_u64(2 * before, 4);
    struct pending_conn *pending = reallocarray(listener->pending, capacity, sizeof *pending);
    if (!pending)
        return NULL;
    for (size_t i = before; i < capacity; i++)
        pending[i] = (struct pending_conn){.fd = -1};
    listener->pending = pending;
    listener->capacity = capacity;
    return &pending[before];
}

static chorale_status accept_conn(struct listener *listener, int listen_fd)
{
    struct pending_conn *conn = NULL, *oldest = NULL;
    size_t count = 0;
    uint64_t now_ns = clock_ns(), room_ns = NEVER; /* when the next ceases to count */
    for (size_t i = 0; i < listener->capacity; i++) {
        struct pending_conn *each = &listener->pending[i];
        if (each->fd < 0) {
            conn = each;
        } else if (each->overdue_ns > now_ns) {
            count++;
            room_ns = min_u64(room_ns, each->overdue_ns);
        } else if (!each->is_challenged) {
            count++;
            oldest = oldest && oldest->overdue_ns <= each->overdue_ns ? oldest : each;
        }
    }
    if (count >= MAX_PENDING && !oldest) {
        pause_until(listener, room_ns > now_ns + SILENCE_NS ? room_ns : 0);
        return CHORALE_OK;
    }
    if (count >= MAX_PENDING)
        drop(listener, conn = oldest);
    if (!conn && !(conn = grow(listener)))
        return fail_memory("a connection");
    int fd = socket_accept(listen_fd);
    /* Outsiders must not use up the descriptors. */
    if (fd < 0 && (errno == EMFILE || errno == ENFILE) && !drop_silent(listener, NEVER))
        return fail_errno("accepting a connection");
    if (fd < 0)
        return CHORALE_OK;
    *conn = (struct pending_conn){.fd = fd, .overdue_ns = deadline_after(SILENCE_NS)};
    if (!watch(listener, fd, MAX_LISTEN_FDS + (size_t)(conn - listener->pending)))
        drop(listener, conn);
    return CHORALE_OK;
}

/* So that a recorded hello can hold one descriptor at most. */
static bool is_replay(const struct listener *listener, const struct introduction *initiator)
{
    for (size_t i = 0; i < listener->capacity; i++)
        if (listener->pending[i].is_challenged &&
            memcmp(&listener->pending[i].transcript.initiator, initiator, sizeof *initiator) == 0)
            return true;
    return false;
}

/* An outsider must not be able to end the wait for ranks, so this only warns. */
static bool is_untrusted(struct listener *listener, const struct secret *secret, int fd)
{
    if (!secret_is_none(secret) || socket_peer_is_same_user(fd))
        return false;
    if (!listener->has_warned)
        log_line(LOG_WARN, "rank 0 has no secret, and turned away a caller that it cannot tell to "
                           "be this user on this host; if that was a rank, " SECRET_HINT);
    listener->has_warned = true;
    return true;
}

/* Where hosts share an address, as of a container bridge, another listener of the job may have the
 * same port there. Even names may differ, as a user's port may be forwarded to another. */
static bool is_for_another(const struct listener *listener, const struct introduction *initiator)
{
    return (initiator->unix_name | listener->unix_name) % 2 &&
           initiator->unix_name != listener->unix_name;
}

/* H2 */
static bool send_challenge(struct listener *listener, struct pending_conn *conn)
{
    struct transcript *transcript = &conn->transcript;
    transcript->initiator = conn->hello.initiator;
    const struct secret *secret =
        listener->find_secret(listener->context, transcript->initiator.to);
    if (!secret) {
        if (transcript->initiator.unix_name == listener->unix_name)
            socket_send(conn->fd, &(struct challenge){0}, sizeof(struct challenge), 0);
        return false;
    }
    conn->secret = *secret;
    if (is_for_another(listener, &transcript->initiator) ||
        is_untrusted(listener, secret, conn->fd) ||
        !signatures_match(conn->hello.signature,
                          transcript_sign(transcript, secret, LABEL_HELLO)) ||
        is_replay(listener, &transcript->initiator) ||
        host_random(&transcript->listener, sizeof transcript->listener) != CHORALE_OK)
        return false;
    struct challenge challenge = {transcript->listener,
                                  transcript_sign(transcript, secret, LABEL_CHALLENGE)};
    conn->is_challenged = true;
    if (conn->fd >= sysconf(_SC_OPEN_MAX) / 4)
        conn->overdue_ns = deadline_after(CHALLENGED_SILENCE_NS);
    conn->received = 0;
    return socket_send(conn->fd, &challenge, sizeof challenge, 0);
}

/* Returns true once the initiator has proved itself. */
static bool advance_handshake(struct listener *listener, struct pending_conn *conn)
{
    bool is_whole =
        conn->is_challenged
            ? socket_receive_more(conn->fd, &conn->response, sizeof conn->response, &conn->received)
            : socket_receive_more(conn->fd, &conn->hello, sizeof conn->hello, &conn->received);
    if (!is_whole && socket_would_block()) {
        /* An initiator sends each step in one piece, so half of one earns no protection. */
        conn->overdue_ns = min_u64(conn->overdue_ns, clock_ns());
        return false;
    }
    if (is_whole && !conn->is_challenged) {
        if (send_challenge(listener, conn))
            return false;
    } else if (is_whole && signatures_match(
                               conn->response, /* H3 */
                               transcript_sign(&conn->transcript, &conn->secret, LABEL_RESPONSE))) {
        return true;
    }
    drop(listener, conn);
    return false;
}

chorale_status listener_next(struct listener *listener, struct hello *hello, int *fd)
{
    *fd = -1;
    struct epoll_event event;
    for (int i = 0; i < EVENTS_PER_CALL && epoll_wait(listener->epoll_fd, &event, 1, 0) == 1; i++) {
        if (event.data.u64 < MAX_LISTEN_FDS) {
            chorale_status status = accept_conn(listener, listener->listen_fds[event.data.u64]);
            if (status != CHORALE_OK)
                return status;
            continue;
        }
        struct pending_conn *conn = &listener->pending[event.data.u64 - MAX_LISTEN_FDS];
        if (advance_handshake(listener, conn)) {
            const struct introduction *initiator = &conn->transcript.initiator;
            *hello = (struct hello){conn->secret,       initiator->from, initiator->to,
                                    initiator->service, initiator->tag,  conn->transcript.listener};
            *fd = detach(listener, conn);
            break;
        }
    }
    return CHORALE_OK;
}
