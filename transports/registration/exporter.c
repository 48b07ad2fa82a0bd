/* The side of share.h that owns the memory. */
#include <chorale/device/detail/window.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "bootstrap/socket/connect.h"
#include "bootstrap/socket/socket.h"
#include "lib/work_queue.h"
#include "transports/registration/protocol.h"

struct parcel {
    struct share_request request;
    int fds[MAX_SEGMENTS];
    char obstacle[SHARE_REASON_BYTES]; /* why the deed is private, if it is */
};

struct window_state {
    struct chore chore;
    uint32_t sent_key; /* that the peers know */
    atomic_bool is_queued;
};

struct sharer {
    const struct circle *circle;
    struct share_source source;
    int stop_fd;
    struct clerk clerk;
    struct window_state windows[CHORALE_WINDOWS];

    struct connection {
        int fd;
        int error; /* once it is broken, which is for good */
    } connections[];
};

static bool send_parcel(const struct sharer *sharer, uint32_t peer, const struct parcel *parcel,
                        int *fd)
{
    const struct job *job = sharer->circle->job;
    struct hello hello = job_hello(job, peer, PURPOSE_SHARE);
    if (*fd < 0)
        *fd = dial_and_wait(&job->members[peer].contact, &hello, NEVER, sharer->stop_fd);
    /* The socket is empty, so a request fits. */
    bool sent = *fd >= 0 && socket_send(*fd, &parcel->request, sizeof parcel->request, 0);
    for (uint32_t i = 0; sent && i < parcel->request.deed.fd_count; i++)
        sent = socket_send_fd(*fd, parcel->fds[i]);
    return sent;
}

static bool receive_reply(const struct sharer *sharer, int fd, struct share_reply *reply)
{
    return socket_await(fd, &sharer->stop_fd, 1, NEVER) &&
           socket_receive(fd, reply, sizeof *reply, deadline_after(SECOND));
}

static void hang_up(struct connection *connection)
{
    connection->error = errno;
    fd_close(&connection->fd);
}

/* All peers get the request before the first reply is awaited, so they map side by side. */
static void deliver(struct sharer *sharer, const struct parcel *parcel)
{
    const struct circle *circle = sharer->circle;
    for (uint32_t member = 0; member < circle->count; member++) {
        struct connection *connection = &sharer->connections[member];
        if (!connection->error &&
            !send_parcel(sharer, circle->peers[member], parcel, &connection->fd))
            hang_up(connection);
    }
    for (uint32_t member = 0; member < circle->count; member++) {
        struct connection *connection = &sharer->connections[member];
        struct share_reply reply = {0};
        if (!connection->error && !receive_reply(sharer, connection->fd, &reply))
            hang_up(connection);
        errno = connection->error;
        if (connection->error)
            snprintf(reply.obstacle, sizeof reply.obstacle, "it cannot be reached: %m");
        reply.obstacle[sizeof reply.obstacle - 1] = '\0';
        if (*reply.obstacle && *parcel->obstacle)
            snprintf(reply.obstacle, sizeof reply.obstacle, "%s", parcel->obstacle);
        if (parcel->request.maps)
            sharer->source.hear(sharer->source.context, parcel->request.key, member, &reply);
    }
}

static void offer(struct sharer *sharer, uint32_t key)
{
    struct parcel parcel = {.request = {key, .maps = true}};
    struct deed *deed = &parcel.request.deed;
    if (sharer->source.export(sharer->source.context, key, deed, parcel.fds) != CHORALE_OK)
        text_append(parcel.obstacle, sizeof parcel.obstacle, "%s", chorale_last_error());
    deliver(sharer, &parcel);
    fds_close(parcel.fds, deed->fd_count);
}

static void update_peers(void *context, struct chore *chore)
{
    struct sharer *sharer = context;
    struct window_state *window = (struct window_state *)chore;
    window->is_queued = false;
    uint32_t key =
        sharer->source.key_in(sharer->source.context, (uint32_t)(window - sharer->windows));
    if (key == window->sent_key || fault_status(&sharer->circle->job->fault) != CHORALE_OK)
        return;
    if (window->sent_key != CHORALE_NO_KEY)
        deliver(sharer, &(struct parcel){.request.key = window->sent_key});
    window->sent_key = key;
    if (key != CHORALE_NO_KEY)
        offer(sharer, key);
}

chorale_status sharer_post(struct sharer *sharer, uint32_t window)
{
    struct window_state *state = &sharer->windows[window];
    if (atomic_exchange(&state->is_queued, true))
        return CHORALE_OK;
    chorale_status status = clerk_post(&sharer->clerk, &state->chore);
    if (status != CHORALE_OK)
        state->is_queued = false;
    return status;
}

chorale_status sharer_open(const struct circle *circle, struct share_source source,
                           struct sharer **out)
{
    struct sharer *sharer = calloc(1, sizeof *sharer + circle->count * sizeof *sharer->connections);
    if (!sharer)
        return fail_memory("the sharer");
    sharer->circle = circle;
    sharer->source = source;
    sharer->stop_fd = eventfd(0, EFD_CLOEXEC);
    clerk_init("chorale-sharer", update_peers, sharer, &sharer->clerk);
    for (uint32_t member = 0; member < circle->count; member++)
        sharer->connections[member] = (struct connection){.fd = -1};
    *out = sharer;
    return sharer->stop_fd < 0 ? fail_errno("creating an event descriptor") : CHORALE_OK;
}

void sharer_close(struct sharer *sharer)
{
    if (!sharer)
        return;
    eventfd_write(sharer->stop_fd, 1); /* no wait for a peer lasts any longer */
    clerk_close(&sharer->clerk);
    for (uint32_t member = 0; member < sharer->circle->count; member++)
        fd_close(&sharer->connections[member].fd);
    fd_close(&sharer->stop_fd);
    free(sharer);
}
