#include "bootstrap/control/event_loop.h"

#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "lib/fd.h"
#include "lib/host.h"

#define EVENTS_PER_TURN 64

static struct event_loop {
    pthread_mutex_t start_lock; /* over this paragraph */
    uint32_t references;
    pthread_t thread;
    int epoll_fd;
    atomic_int wake_fd;

    pthread_mutex_t lock;
    bool is_running;
    LIST_HEAD(, event_hook) hooks;
} loop;

/* A forked child has no control thread, and starts its own. */
static void reset_loop(void)
{
    loop = (struct event_loop){.start_lock = PTHREAD_MUTEX_INITIALIZER,
                               .epoll_fd = -1,
                               .wake_fd = -1,
                               .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
}

__attribute__((constructor(101))) static void prepare_loop(void)
{
    reset_loop();
    pthread_atfork(NULL, NULL, reset_loop);
}

void control_lock(void)
{
    pthread_mutex_lock(&loop.lock);
}

void control_unlock(void)
{
    pthread_mutex_unlock(&loop.lock);
}

void event_loop_wake(void)
{
    eventfd_write(loop.wake_fd, 1);
}

bool event_loop_add(int fd, uint32_t events, struct event_source *source)
{
    struct epoll_event event = {.events = events, .data.ptr = source};
    return epoll_ctl(loop.epoll_fd, EPOLL_CTL_MOD, fd, &event) == 0 ||
           epoll_ctl(loop.epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

void event_loop_remove(int fd)
{
    if (fd >= 0)
        epoll_ctl(loop.epoll_fd, EPOLL_CTL_DEL, fd, NULL);
}

void event_loop_close(int *fd)
{
    event_loop_remove(*fd);
    fd_close(fd);
}

void event_loop_add_hook(struct event_hook *hook)
{
    LIST_INSERT_HEAD(&loop.hooks, hook, link);
}

void event_loop_remove_hook(struct event_hook *hook)
{
    LIST_REMOVE(hook, link);
}

/* Returns whether the loop was woken. Events are taken under the lock, because the source of one
 * that was taken earlier may have been freed since. */
static bool serve_sources(void)
{
    struct epoll_event events[EVENTS_PER_TURN];
    bool is_woken = false;
    for (int i = epoll_wait(loop.epoll_fd, events, EVENTS_PER_TURN, 0); i-- > 0;) {
        const struct event_source *source = events[i].data.ptr;
        if (source)
            source->serve(source->context);
        else
            is_woken = eventfd_read(loop.wake_fd, &(eventfd_t){0}) == 0;
    }
    return is_woken;
}

static void *run(void *unused)
{
    uint64_t next_tick_ns = deadline_after(CLOCK_TICK_NS);
    for (bool is_running = true; is_running;) {
        uint64_t left_ns = next_tick_ns - min_u64(next_tick_ns, clock_ns());
        epoll_wait(loop.epoll_fd, &(struct epoll_event){0}, 1,
                   (int)divide_up(left_ns, MILLISECOND));
        control_lock();
        bool is_woken = serve_sources(), is_tick = clock_ns() >= next_tick_ns;
        if (is_tick)
            next_tick_ns = deadline_after(CLOCK_TICK_NS);
        struct event_hook *hook;
        if (is_woken || is_tick)
            LIST_FOREACH (hook, &loop.hooks, link)
                hook->run(hook->context, is_tick);
        is_running = loop.is_running;
        control_unlock();
    }
    return unused;
}

static void close_fds(void)
{
    fd_close(&(int){atomic_exchange(&loop.wake_fd, -1)});
    fd_close(&loop.epoll_fd);
}

static chorale_status start(void)
{
    fd_fill_standard();
    loop.is_running = true;
    loop.epoll_fd = fd_keep_from_children(epoll_create1(EPOLL_CLOEXEC));
    loop.wake_fd = fd_keep_from_children(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    chorale_status status =
        loop.epoll_fd >= 0 && loop.wake_fd >= 0 && event_loop_add(loop.wake_fd, EPOLLIN, NULL)
            ? host_start_thread("chorale-control", run, NULL, &loop.thread)
            : fail_errno("creating the control thread's descriptors");
    if (status != CHORALE_OK)
        close_fds();
    return status;
}

chorale_status event_loop_ref(void)
{
    pthread_mutex_lock(&loop.start_lock);
    chorale_status status = loop.references ? CHORALE_OK : start();
    loop.references += status == CHORALE_OK;
    pthread_mutex_unlock(&loop.start_lock);
    return status;
}

void event_loop_unref(void)
{
    pthread_mutex_lock(&loop.start_lock);
    if (!--loop.references) {
        control_lock();
        loop.is_running = false;
        control_unlock();
        event_loop_wake();
        pthread_join(loop.thread, NULL);
        close_fds();
    }
    pthread_mutex_unlock(&loop.start_lock);
}
