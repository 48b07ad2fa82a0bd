/* The side of share.h that owns the memory. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "bootstrap/dial.h"
#include "bootstrap/socket.h"
#include "transports/share.h"

struct parcel {
    struct share_request request;
    int fds[MAX_SEGMENTS];
    struct parcel *next;
};

struct sharer {
    const struct circle *circle;
    share_listener *listen;
    void *context;
    int stop_fd;

    pthread_mutex_t lock; /* over this paragraph */
    pthread_cond_t wake;
    struct parcel *first, **end;
    bool is_running, must_stop;
    pthread_t thread;

    struct connection {
        int fd;
        int error; /* once it is broken, which is for good */
    } connections[];
};

static void parcel_free(struct parcel *parcel)
{
    for (uint32_t i = 0; i < parcel->request.deed.fd_count; i++)
        fd_close(&parcel->fds[i]);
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

/* NULL when it is time to stop. */
static struct parcel *await_parcel(struct sharer *sharer)
{
    pthread_mutex_lock(&sharer->lock);
    while (!sharer->first && !sharer->must_stop)
        pthread_cond_wait(&sharer->wake, &sharer->lock);
    struct parcel *parcel = sharer->must_stop ? NULL : sharer->first;
    if (parcel)
        sharer->first = parcel->next;
    if (!sharer->first)
        sharer->end = &sharer->first;
    pthread_mutex_unlock(&sharer->lock);
    return parcel;
}

static void *run(void *argument)
{
    struct sharer *sharer = argument;
    for (struct parcel *parcel; (parcel = await_parcel(sharer)); parcel_free(parcel))
        if (fault_status(&sharer->circle->job->fault) == CHORALE_OK)
            deliver(sharer, parcel);
    return NULL;
}

chorale_status sharer_post(struct sharer *sharer, const struct share_request *request, int *fds)
{
    struct parcel *parcel = calloc(1, sizeof *parcel);
    for (uint32_t i = 0; i < request->deed.fd_count; i++) {
        if (parcel)
            parcel->fds[i] = fds[i];
        else
            fd_close(&fds[i]);
    }
    if (!parcel)
        return fail_memory("a registration");
    parcel->request = *request;
    pthread_mutex_lock(&sharer->lock);
    chorale_status status = sharer->is_running
                                ? CHORALE_OK
                                : host_start_thread("chorale-sharer", run, sharer, &sharer->thread);
    sharer->is_running = status == CHORALE_OK;
    if (sharer->is_running) {
        *sharer->end = parcel;
        sharer->end = &parcel->next;
        pthread_cond_signal(&sharer->wake);
    } else {
        parcel_free(parcel);
    }
    pthread_mutex_unlock(&sharer->lock);
    return status;
}

chorale_status sharer_open(const struct circle *circle, share_listener *listen, void *context,
                           struct sharer **out)
{
    struct sharer *sharer = malloc(sizeof *sharer + circle->count * sizeof *sharer->connections);
    if (!sharer)
        return fail_memory("the sharer");
    *sharer = (struct sharer){.circle = circle,
                              .listen = listen,
                              .context = context,
                              .stop_fd = eventfd(0, EFD_CLOEXEC),
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .wake = PTHREAD_COND_INITIALIZER,
                              .end = &sharer->first};
    for (uint32_t member = 0; member < circle->count; member++)
        sharer->connections[member] = (struct connection){.fd = -1};
    *out = sharer;
    return sharer->stop_fd < 0 ? fail_errno("creating an event descriptor") : CHORALE_OK;
}

void sharer_close(struct sharer *sharer)
{
    if (!sharer)
        return;
    if (sharer->is_running) {
        pthread_mutex_lock(&sharer->lock);
        sharer->must_stop = true;
        pthread_cond_signal(&sharer->wake);
        pthread_mutex_unlock(&sharer->lock);
        eventfd_write(sharer->stop_fd, 1);
        pthread_join(sharer->thread, NULL);
    }
    for (struct parcel *parcel = sharer->first, *next; parcel; parcel = next) {
        next = parcel->next;
        parcel_free(parcel);
    }
    for (uint32_t member = 0; member < sharer->circle->count; member++)
        fd_close(&sharer->connections[member].fd);
    fd_close(&sharer->stop_fd);
    free(sharer);
}
