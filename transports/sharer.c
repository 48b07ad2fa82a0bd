/* The side of share.h that owns the memory. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "bootstrap/dial.h"
#include "bootstrap/socket.h"
#include "lib/clerk.h"
#include "transports/share.h"

struct parcel {
    struct chore chore;
    struct share_request request;
    int fds[MAX_SEGMENTS];
};

struct sharer {
    const struct circle *circle;
    share_listener *listen;
    void *context;
    int stop_fd;
    struct clerk clerk;

    struct connection {
        int fd;
        int error; /* once it is broken, which is for good */
    } connections[];
};

static void parcel_free(struct parcel *parcel)
{
    fds_close(parcel->fds, parcel->request.deed.fd_count);
    free(parcel);
}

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
        if (parcel->request.maps)
            sharer->listen(sharer->context, parcel->request.key, member, &reply);
    }
}

static void perform(void *context, struct chore *chore)
{
    struct sharer *sharer = context;
    if (fault_status(&sharer->circle->job->fault) == CHORALE_OK)
        deliver(sharer, (struct parcel *)chore);
    parcel_free((struct parcel *)chore);
}

chorale_status sharer_post(struct sharer *sharer, const struct share_request *request, int *fds)
{
    struct parcel *parcel = calloc(1, sizeof *parcel);
    if (!parcel) {
        fds_close(fds, request->deed.fd_count);
        return fail_memory("a registration");
    }
    for (uint32_t i = 0; i < request->deed.fd_count; i++)
        parcel->fds[i] = fds[i];
    parcel->request = *request;
    chorale_status status = clerk_post(&sharer->clerk, &parcel->chore);
    if (status != CHORALE_OK)
        parcel_free(parcel);
    return status;
}

chorale_status sharer_open(const struct circle *circle, share_listener *listen, void *context,
                           struct sharer **out)
{
    struct sharer *sharer = malloc(sizeof *sharer + circle->count * sizeof *sharer->connections);
    if (!sharer)
        return fail_memory("the sharer");
    *sharer = (struct sharer){
        .circle = circle, .listen = listen, .context = context, .stop_fd = eventfd(0, EFD_CLOEXEC)};
    clerk_init("chorale-sharer", perform, sharer, &sharer->clerk);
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
