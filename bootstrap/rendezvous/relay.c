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
    char part[ROUND_PART_BYTES];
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

static void lose_parent(struct rendezvous_relay *relay)
{
    chorale_status status = rendezvous_parent_lost(&relay->parent);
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
}

static void pass_down(struct rendezvous_relay *relay, const struct round_header *header) /* T3 */
{
    bool goes_on = header->status == CHORALE_OK && !header->is_last;
    size_t left = (size_t)header->bytes * (header->status == CHORALE_OK ? relay->size : 1);
    stop_listening(relay);
    children_send(&relay->children, ALL_CHILDREN, header, sizeof *header);
    for (size_t bytes; (bytes = min_u64(left, sizeof relay->part)); left -= bytes) {
        if (!socket_receive(relay->parent_fd, relay->part, bytes,
                            deadline_after(2 * ROUND_TRANSFER_NS)))
            break;
        children_send(&relay->children, ALL_CHILDREN, relay->part, bytes);
    }
    if (!goes_on || left)
        fd_close(&relay->parent_fd);
}

static void serve_parent(struct rendezvous_relay *relay)
{
    struct round_header header;
    if (!socket_receive(relay->parent_fd, &header, sizeof header,
                        deadline_after(ROUND_TRANSFER_NS))) {
        lose_parent(relay);
    } else if (header.status == CHORALE_IN_PROGRESS) {
        relay->parent = (struct rendezvous_parent){.has_rank = true, .rank = header.size};
    } else if (header.status == ROUND_PING) { /* T4 */
        send_up(relay, &header, sizeof header);
        children_send(&relay->children, CHILD_RELAY, &header, sizeof header);
    } else {
        pass_down(relay, &header);
    }
}

static void serve(struct rendezvous_relay *relay)
{
    struct pollfd own[] = {{.fd = relay->parent_fd, .events = POLLIN},
                           {relay->listener ? listener_fd(relay->listener) : -1, .events = POLLIN}};
    if (relay->listener)
        listener_sweep(relay->listener);
    if (!children_poll(&relay->children, own,
                       min_u64(relay->deadline_ns, deadline_after(SECOND)))) {
        if (errno != ETIMEDOUT || clock_ns() >= relay->deadline_ns)
            lose_parent(relay);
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
    free(relay);
}
