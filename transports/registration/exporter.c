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
    struct work_item chore;
    uint32_t sent_key; /* that the peers know */
    atomic_bool is_queued;
};

struct exporter {
    const struct peer_set *peer_set;
    struct share_source source;
    int stop_fd;
    struct work_queue work_queue;
    struct window_state windows[CHORALE_WINDOWS];

    struct connection {
        int fd;
        int error; /* once it is broken, which is for good */
    } connections[];
};

static bool send_parcel(const struct exporter *exporter, uint32_t peer, const struct parcel *parcel,
                        int *fd)
{
    const struct job *job = exporter->peer_set->job;
    struct hello hello = job_hello(job, peer, SERVICE_SHARE);
    if (*fd < 0)
        *fd = connect_and_wait(&job->ranks[peer].listen_address, &hello, NEVER, exporter->stop_fd);
    /* The socket is empty, so a request fits. */
    bool sent = *fd >= 0 && socket_send(*fd, &parcel->request, sizeof parcel->request, 0);
    for (uint32_t i = 0; sent && i < parcel->request.mem_handle.fd_count; i++)
        sent = socket_send_fd(*fd, parcel->fds[i]);
    return sent;
}

static bool receive_reply(const struct exporter *exporter, int fd, struct share_reply *reply)
{
    return socket_await(fd, &exporter->stop_fd, 1, NEVER) &&
           socket_receive(fd, reply, sizeof *reply, deadline_after(SECOND));
}

static void hang_up(struct connection *connection)
{
    connection->error = errno;
    fd_close(&connection->fd);
}

/* All peers get the request before the first reply is awaited, so they map side by side. */
static void deliver(struct exporter *exporter, const struct parcel *parcel)
{
    const struct peer_set *peer_set = exporter->peer_set;
    for (uint32_t member = 0; member < peer_set->count; member++) {
        struct connection *connection = &exporter->connections[member];
        if (!connection->error &&
            !send_parcel(exporter, peer_set->peers[member], parcel, &connection->fd))
            hang_up(connection);
    }
    for (uint32_t member = 0; member < peer_set->count; member++) {
        struct connection *connection = &exporter->connections[member];
        struct share_reply reply = {0};
        if (!connection->error && !receive_reply(exporter, connection->fd, &reply))
            hang_up(connection);
        errno = connection->error;
        if (connection->error)
            snprintf(reply.obstacle, sizeof reply.obstacle, "it cannot be reached: %m");
        reply.obstacle[sizeof reply.obstacle - 1] = '\0';
        if (*reply.obstacle && *parcel->obstacle)
            snprintf(reply.obstacle, sizeof reply.obstacle, "%s", parcel->obstacle);
        if (parcel->request.maps)
            exporter->source.hear(exporter->source.context, parcel->request.key, member, &reply);
    }
}

static void offer(struct exporter *exporter, uint32_t key)
{
    struct parcel parcel = {.request = {key, .maps = true}};
    struct mem_handle *mem_handle = &parcel.request.mem_handle;
    if (exporter->source.export(exporter->source.context, key, mem_handle, parcel.fds) !=
        CHORALE_OK)
        text_append(parcel.obstacle, sizeof parcel.obstacle, "%s", chorale_last_error());
    deliver(exporter, &parcel);
    fds_close(parcel.fds, mem_handle->fd_count);
}

static void update_peers(void *context, struct work_item *chore)
{
    struct exporter *exporter = context;
    struct window_state *window = (struct window_state *)chore;
    window->is_queued = false;
    uint32_t key =
        exporter->source.key_in(exporter->source.context, (uint32_t)(window - exporter->windows));
    if (key == window->sent_key || fault_status(&exporter->peer_set->job->fault) != CHORALE_OK)
        return;
    if (window->sent_key != CHORALE_NO_KEY)
        deliver(exporter, &(struct parcel){.request.key = window->sent_key});
    window->sent_key = key;
    if (key != CHORALE_NO_KEY)
        offer(exporter, key);
}

chorale_status exporter_post(struct exporter *exporter, uint32_t window)
{
    struct window_state *state = &exporter->windows[window];
    if (atomic_exchange(&state->is_queued, true))
        return CHORALE_OK;
    chorale_status status = work_queue_post(&exporter->work_queue, &state->chore);
    if (status != CHORALE_OK)
        state->is_queued = false;
    return status;
}

chorale_status exporter_open(const struct peer_set *peer_set, struct share_source source,
                             struct exporter **out)
{
    struct exporter *exporter =
        calloc(1, sizeof *exporter + peer_set->count * sizeof *exporter->connections);
    if (!exporter)
        return fail_memory("the sharer");
    exporter->peer_set = peer_set;
    exporter->source = source;
    exporter->stop_fd = eventfd(0, EFD_CLOEXEC);
    work_queue_init("chorale-sharer", update_peers, exporter, &exporter->work_queue);
    for (uint32_t member = 0; member < peer_set->count; member++)
        exporter->connections[member] = (struct connection){.fd = -1};
    *out = exporter;
    return exporter->stop_fd < 0 ? fail_errno("creating an event descriptor") : CHORALE_OK;
}

void exporter_close(struct exporter *exporter)
{
    if (!exporter)
        return;
    eventfd_write(exporter->stop_fd, 1); /* no wait for a peer lasts any longer */
    work_queue_close(&exporter->work_queue);
    for (uint32_t member = 0; member < exporter->peer_set->count; member++)
        fd_close(&exporter->connections[member].fd);
    fd_close(&exporter->stop_fd);
    free(exporter);
}
