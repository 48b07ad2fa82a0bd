#include "bootstrap/rendezvous/relay.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bootstrap/rendezvous/children.h"
#include "bootstrap/socket/listener.h"
#include "lib/fd.h"
#include "lib/host.h"

/* Once its own rank has given up, for the server to say why the rendezvous has ended. */
#define LAST_WORD_NS (500 * MILLISECOND)

struct rendezvous_relay {
    struct secret secret;
    struct listener *listener; /* NULL once all ranks have arrived */
    struct children children;
    struct rendezvous_parent parent;
    int parent_fd; /* -1 once the rendezvous has ended */
    uint32_t size;
    uint64_t deadline_ns;
    bool has_thread;
    pthread_t thread;
    struct round_message own_last; /* the rank's own latest message, but for its hang-up */

    /* What is coming from the parent. It is passed on whole, so that a failure can follow. */
    struct round_header header;
    char *data;
    size_t header_bytes, data_bytes;
};

chorale_status rendezvous_parent_lost(const struct rendezvous_parent *parent)
{
    chorale_status status = errno == ETIMEDOUT ? CHORALE_ERR_TIMEOUT : CHORALE_ERR_PEER;
    if (!parent->has_rank)
        return fail(status, "lost the process that made the id during start-up: %m");
    return fail(status, "lost rank %u, %s, during start-up: %m", parent->rank,
                parent->is_relay ? "which passes on other ranks' messages"
                                 : "the process that made the id");
}

static void stop_listening(struct rendezvous_relay *relay)
{
    listener_close(relay->listener);
    relay->listener = NULL;
}

/* For the reason in chorale_last_error(). */
static void end_with(struct rendezvous_relay *relay, chorale_status status)
{
    children_send_failure(&relay->children, status, 0, chorale_last_error());
    fd_close(&relay->parent_fd);
}

/* If this fails, the parent has gone, and may have left its reason to be read. */
static void send_up(const struct rendezvous_relay *relay, const void *data, size_t bytes)
{
    socket_send(relay->parent_fd, data, bytes, deadline_after(ROUND_TRANSFER_NS));
}

static void serve_listener(struct rendezvous_relay *relay) /* T2 */
{
    struct hello hello;
    int fd;
    chorale_status status = listener_next(relay->listener, &hello, &fd);
    if (fd >= 0)
        status = children_add(&relay->children, fd, (uint32_t)hello.from,
                              hello.tag ? CHILD_RELAY : CHILD_RANK);
    struct round_header attached = {.status = ROUND_ATTACHED};
    if (status == CHORALE_OK && fd >= 0)
        socket_send(fd, &attached, sizeof attached, 0);
    if (status != CHORALE_OK) {
        child_send_failure(relay->parent_fd, status, 0, chorale_last_error());
        stop_listening(relay);
    }
}

static void serve_child(struct rendezvous_relay *relay, struct child *child) /* T3 */
{
    struct round_message message;
    child_receive(child, &message);
    send_up(relay, &message, offsetof(struct round_message, data) + message.header.bytes);
    if (child->role == CHILD_LOCAL && child->fd < 0)
        relay->deadline_ns = deadline_after(LAST_WORD_NS);
    else if (child->role == CHILD_LOCAL)
        relay->own_last = message;
}

/* A rank that has left with no reason has waited for the parent in vain. */
static void end_without_server(struct rendezvous_relay *relay)
{
    const struct round_message *last = &relay->own_last;
    errno = ETIMEDOUT;
    if (last->header.status == CHORALE_OK)
        end_with(relay, rendezvous_parent_lost(&relay->parent));
    else
        end_with(relay, round_describe_failure(last));
}

static size_t data_bytes_of(const struct rendezvous_relay *relay)
{
    return (size_t)relay->header.bytes * (relay->header.status == CHORALE_OK ? relay->size : 1);
}

/* Returns whether the message is whole. If not, errno says why. */
static bool receive_from_parent(struct rendezvous_relay *relay)
{
    if (!socket_receive_more(relay->parent_fd, &relay->header, sizeof relay->header,
                             &relay->header_bytes))
        return false;
    errno = EPROTO;
    return relay->header.bytes <= MAX_ROUND_BYTES &&
           (relay->data || (relay->data = malloc(data_bytes_of(relay) + 1))) &&
           socket_receive_more(relay->parent_fd, relay->data, data_bytes_of(relay),
                               &relay->data_bytes);
}

static void serve_parent(struct rendezvous_relay *relay)
{
    const struct round_header *header = &relay->header;
    if (!receive_from_parent(relay)) {
        if (!socket_would_block())
            end_with(relay, rendezvous_parent_lost(&relay->parent));
        return;
    }
    if (header->status == CHORALE_IN_PROGRESS) {
        relay->parent = (struct rendezvous_parent){.has_rank = true, .rank = header->size};
    } else if (header->status == ROUND_PING) { /* T4 */
        struct round_header ping = {.status = ROUND_PING};
        send_up(relay, &ping, sizeof ping);
        children_send(&relay->children, CHILD_RELAY, &ping, NULL, 0);
    } else { /* T3 */
        stop_listening(relay);
        children_send(&relay->children, ALL_CHILDREN, header, relay->data, relay->data_bytes);
        if (header->status != CHORALE_OK || header->is_last)
            fd_close(&relay->parent_fd);
    }
    free(relay->data);
    relay->data = NULL;
    relay->header_bytes = relay->data_bytes = 0;
}

static void serve(struct rendezvous_relay *relay)
{
    struct pollfd own[] = {{.fd = relay->parent_fd, .events = POLLIN},
                           {relay->listener ? listener_fd(relay->listener) : -1, .events = POLLIN}};
    if (relay->listener)
        listener_sweep(relay->listener);
    if (!children_poll(&relay->children, own,
                       min_u64(relay->deadline_ns, deadline_after(SECOND)))) {
        if (errno != ETIMEDOUT)
            end_with(relay, rendezvous_parent_lost(&relay->parent));
        else if (clock_ns() >= relay->deadline_ns)
            end_without_server(relay);
        return;
    }
    for (uint32_t i = 0; i < relay->children.count; i++)
        if (relay->children.entries[i].is_readable)
            serve_child(relay, &relay->children.entries[i]);
    if (own[1].revents)
        serve_listener(relay);
    if (own[0].revents)
        serve_parent(relay);
}

static void *run(void *argument)
{
    struct rendezvous_relay *relay = argument;
    while (relay->parent_fd >= 0)
        serve(relay);
    stop_listening(relay);
    children_close(&relay->children);
    return NULL;
}

static const struct secret *find_secret(void *relay, uint64_t to)
{
    (void)to;
    return &((struct rendezvous_relay *)relay)->secret;
}

chorale_status rendezvous_relay_open(const struct settings *settings, const struct secret *secret,
                                     struct listen_address *address, struct rendezvous_relay **out)
{
    struct rendezvous_relay *relay = *out = calloc(1, sizeof *relay);
    if (!relay)
        return fail_memory("a relay");
    relay->secret = *secret;
    relay->deadline_ns = NEVER;
    /* Ranks with no secret are all on one host, and are admitted only by a Unix socket. */
    *address = (struct listen_address){.host = host_identity(), .unix_name = ANY_UNIX_NAME};
    chorale_status status = secret_is_none(secret)
                                ? CHORALE_OK
                                : listen_address_from_interfaces(settings->ifname, address);
    return status == CHORALE_OK ? listener_open(address, find_secret, relay, &relay->listener)
                                : status;
}

chorale_status rendezvous_relay_start(struct rendezvous_relay *relay, uint32_t rank, uint32_t size,
                                      struct rendezvous_parent parent, int *fd)
{
    int pair[2];
    if (!socket_open_pair(pair))
        return fail_errno("opening a socket to a relay");
    relay->size = size;
    relay->parent = parent;
    relay->parent_fd = *fd;
    chorale_status status = children_add(&relay->children, pair[0], rank, CHILD_LOCAL);
    if (status == CHORALE_OK)
        status = host_start_thread("chorale-tree", run, relay, &relay->thread);
    relay->has_thread = status == CHORALE_OK;
    if (relay->has_thread)
        *fd = pair[1];
    else
        fd_close(&pair[1]);
    return status;
}

void rendezvous_relay_close(struct rendezvous_relay *relay)
{
    if (!relay)
        return;
    if (relay->has_thread)
        pthread_join(relay->thread, NULL);
    stop_listening(relay);
    children_close(&relay->children);
    free(relay->data);
    free(relay);
}
