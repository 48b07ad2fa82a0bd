/* The side of share.h that maps other ranks' memory. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "bootstrap/control.h"
#include "bootstrap/socket.h"
#include "lib/clerk.h"
#include "transports/share.h"

/* For a peer to finish a request that it has begun. */
#define TRANSFER_NS (30 * SECOND)

#define STOP_EVENT UINT32_MAX

struct guest {
    struct chore chore;
    uint32_t member, key;
    uint32_t kind; /* of its deed */
    struct region region;
    struct guest *next;
};

struct mapper {
    const struct circle *circle;
    int epoll_fd, stop_fd;
    bool is_running;
    pthread_t thread;
    struct guest *guests;
    struct clerk unmapper;
    atomic_int fds[]; /* by member; each is set once, by the control thread */
};

static void unmap(void *context, struct chore *chore)
{
    const struct circle *circle = ((struct mapper *)context)->circle;
    struct guest *guest = (struct guest *)chore;
    circle->ops->unmap(circle->device, guest->kind, &guest->region);
    free(guest);
}

/* Unmapping may wait for this rank's kernels, which may be waiting for the rank that asks. So it is
 * left to a thread that nobody waits for. */
static void unmap_key(struct mapper *mapper, uint32_t member, uint32_t key)
{
    struct guest **link = &mapper->guests;
    while (*link && ((*link)->member != member || (*link)->key != key))
        link = &(*link)->next;
    struct guest *guest = *link, *next = guest ? guest->next : NULL;
    if (guest && clerk_post(&mapper->unmapper, &guest->chore) == CHORALE_OK)
        *link = next;
}

static chorale_status map_key(struct mapper *mapper, uint32_t member,
                              const struct share_request *request, const int *fds, uint64_t *shift)
{
    struct guest *guest = malloc(sizeof *guest);
    if (!guest)
        return fail_memory("a mapping");
    *guest = (struct guest){
        .member = member, .key = request->key, .kind = request->deed.kind, .next = mapper->guests};
    const struct circle *circle = mapper->circle;
    chorale_status status = circle->ops->map(circle->device, &request->deed, fds, &guest->region);
    *shift = (uintptr_t)guest->region.address - request->deed.base;
    if (status == CHORALE_OK)
        mapper->guests = guest;
    else
        free(guest);
    return status;
}

/* Returns false if the connection is of no more use. */
static bool serve(struct mapper *mapper, uint32_t member)
{
    int fd = mapper->fds[member], fds[MAX_SEGMENTS];
    uint64_t deadline_ns = deadline_after(TRANSFER_NS);
    struct share_request request;
    if (!socket_receive(fd, &request, sizeof request, deadline_ns) ||
        request.deed.fd_count > MAX_SEGMENTS)
        return false;
    uint32_t count = 0;
    while (count < request.deed.fd_count && socket_receive_fd(fd, deadline_ns, &fds[count]))
        count++;
    bool is_whole = count == request.deed.fd_count;
    struct share_reply reply = {0};
    if (is_whole && !request.maps)
        unmap_key(mapper, member, request.key);
    else if (is_whole && map_key(mapper, member, &request, fds, &reply.shift) != CHORALE_OK)
        text_append(reply.obstacle, sizeof reply.obstacle, "%s", chorale_last_error());
    fds_close(fds, count);
    return is_whole && socket_send(fd, &reply, sizeof reply, deadline_after(TRANSFER_NS));
}

static void *run(void *argument)
{
    struct mapper *mapper = argument;
    for (struct epoll_event event;;) {
        if (epoll_wait(mapper->epoll_fd, &event, 1, -1) != 1)
            continue;
        if (event.data.u32 == STOP_EVENT)
            return NULL;
        if (serve(mapper, event.data.u32))
            continue;
        int fd = mapper->fds[event.data.u32];
        epoll_ctl(mapper->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
        shutdown(fd, SHUT_RDWR);
    }
}

static bool watch(const struct mapper *mapper, int fd, uint32_t name)
{
    struct epoll_event event = {.events = EPOLLIN, .data.u32 = name};
    return epoll_ctl(mapper->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

static bool start(struct mapper *mapper)
{
    if (mapper->epoll_fd < 0) {
        mapper->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
        mapper->stop_fd = eventfd(0, EFD_CLOEXEC);
        mapper->is_running =
            watch(mapper, mapper->stop_fd, STOP_EVENT) &&
            host_start_thread("chorale-mapper", run, mapper, &mapper->thread) == CHORALE_OK;
    }
    return mapper->is_running;
}

/* If this fails the peer sees a closed connection, and stages its calls. */
static void take_connection(void *context, const struct hello *hello, int fd)
{
    uint32_t peer = hello->from;
    struct mapper *mapper = context;
    uint32_t member = 0;
    while (member < mapper->circle->count && mapper->circle->peers[member] != peer)
        member++;
    if (member == mapper->circle->count || mapper->fds[member] >= 0 || !start(mapper)) {
        fd_close(&fd);
        return;
    }
    mapper->fds[member] = fd;
    if (!watch(mapper, fd, member))
        shutdown(fd, SHUT_RDWR);
}

chorale_status mapper_open(const struct circle *circle, struct mapper **out)
{
    struct mapper *mapper = malloc(sizeof *mapper + circle->count * sizeof *mapper->fds);
    if (!mapper)
        return fail_memory("the mapper");
    *mapper = (struct mapper){.circle = circle, .epoll_fd = -1, .stop_fd = -1};
    for (uint32_t member = 0; member < circle->count; member++)
        atomic_init(&mapper->fds[member], -1);
    clerk_init("chorale-unmap", unmap, mapper, &mapper->unmapper);
    control_set_taker(circle->job->control, PURPOSE_SHARE, take_connection, mapper);
    *out = mapper;
    return CHORALE_OK;
}

void mapper_close(struct mapper *mapper)
{
    if (!mapper)
        return;
    control_set_taker(mapper->circle->job->control, PURPOSE_SHARE, NULL, NULL);
    if (mapper->is_running) {
        eventfd_write(mapper->stop_fd, 1);
        pthread_join(mapper->thread, NULL);
    }
    clerk_close(&mapper->unmapper);
    for (struct guest *guest = mapper->guests, *next; guest; guest = next) {
        next = guest->next;
        unmap(mapper, &guest->chore);
    }
    for (uint32_t member = 0; member < mapper->circle->count; member++)
        fd_close(&(int){mapper->fds[member]});
    fd_close(&mapper->stop_fd);
    fd_close(&mapper->epoll_fd);
    free(mapper);
}
