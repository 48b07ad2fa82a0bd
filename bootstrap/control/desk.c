#include "bootstrap/control/desk.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "lib/status.h"

void desk_init(const char *name, desk_task *serve, void *context, struct desk *desk)
{
    *desk = (struct desk){name, serve, context, .epoll_fd = -1, .stop_fd = -1};
}

static void *run(void *argument)
{
    struct desk *desk = argument;
    for (struct epoll_event event;;) {
        if (epoll_wait(desk->epoll_fd, &event, 1, -1) != 1)
            continue;
        struct visitor *visitor = event.data.ptr;
        if (!visitor)
            return NULL;
        if (desk->serve(desk->context, visitor))
            continue;
        epoll_ctl(desk->epoll_fd, EPOLL_CTL_DEL, visitor->fd, NULL);
        shutdown(visitor->fd, SHUT_RDWR);
    }
}

static chorale_status watch(const struct desk *desk, int fd, struct visitor *visitor)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = visitor};
    return epoll_ctl(desk->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0
               ? CHORALE_OK
               : fail_errno("watching a socket");
}

static chorale_status start(struct desk *desk)
{
    if (desk->epoll_fd < 0)
        desk->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    fd_close(&desk->stop_fd);
    desk->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (desk->epoll_fd < 0 || desk->stop_fd < 0)
        return fail_errno("creating an event descriptor");
    chorale_status status = watch(desk, desk->stop_fd, NULL);
    if (status == CHORALE_OK)
        status = host_start_thread(desk->name, run, desk, &desk->thread);
    desk->is_running = status == CHORALE_OK;
    return status;
}

chorale_status desk_admit(struct desk *desk, uint32_t peer, int fd, size_t state_bytes)
{
    struct visitor *visitor = calloc(1, sizeof *visitor + state_bytes);
    chorale_status status = !visitor           ? fail_memory("a connection")
                            : desk->is_running ? CHORALE_OK
                                               : start(desk);
    if (status == CHORALE_OK) {
        *visitor = (struct visitor){fd, peer, desk->visitors};
        status = watch(desk, fd, visitor);
    }
    if (status == CHORALE_OK) {
        desk->visitors = visitor;
    } else {
        free(visitor);
        fd_close(&fd);
    }
    return status;
}

void desk_close(struct desk *desk, void (*forget)(void *state))
{
    if (desk->is_running) {
        eventfd_write(desk->stop_fd, 1);
        pthread_join(desk->thread, NULL);
    }
    for (struct visitor *visitor = desk->visitors, *next; visitor; visitor = next) {
        next = visitor->next;
        if (forget)
            forget(visitor->state);
        fd_close(&visitor->fd);
        free(visitor);
    }
    fd_close(&desk->stop_fd);
    fd_close(&desk->epoll_fd);
}
