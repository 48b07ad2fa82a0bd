#include "bootstrap/control/control.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "bootstrap/control/failure_ring.h"
#include "bootstrap/socket/socket.h"
#include "lib/backoff.h"

struct control {
    struct job *job;
    pthread_t thread;
    atomic_bool running;
    int wake_fd;
    struct listener *listener;

    pthread_mutex_t lock; /* over the rest */
    struct ring ring;
    int published_fd;
    void (*tick)(void *);
    void *tick_context;
    struct taker {
        control_handler *take;
        void *context;
    } takers[SERVICE_COUNT];
};

static void send_report(struct control *control, const struct hello *hello, int fd)
{
    struct report report;
    memset(&report, 0, sizeof report);
    ring_fill_report(&control->ring, &report);
    shrinks_fill_report(&control->job->shrinks, hello, &report);
    socket_send(fd, &report, sizeof report, 0);
}

static void take_connection(struct control *control, const struct hello *hello, int fd)
{
    if (hello->from >= control->job->size || hello->service >= SERVICE_COUNT) {
        fd_close(&fd);
        return;
    }
    const struct taker *taker = &control->takers[hello->service];
    if (taker->take) {
        taker->take(taker->context, hello, fd);
        return;
    }
    if (hello->service == SERVICE_WATCH) {
        ring_add_previous(&control->ring, hello->from, fd);
        return;
    }
    if (hello->service == SERVICE_ASK && hello->tag)
        send_report(control, hello, fd);
    else if (hello->service == SERVICE_ASK)
        stall_probe_answer(control->job, fd);
    else if (hello->service == SERVICE_FETCH && control->published_fd >= 0)
        socket_send_fd(fd, control->published_fd);
    fd_close(&fd);
}

static void serve_listener(struct control *control)
{
    struct hello hello;
    int fd;
    if (listener_next(control->listener, &hello, &fd) != CHORALE_OK) {
        job_fail(control->job, CHORALE_ERR_SYSTEM);
        listener_close(control->listener);
        control->listener = NULL;
    } else if (fd >= 0) {
        take_connection(control, &hello, fd);
    }
}

static void *run(void *argument)
{
    enum { WAKE, FAULT, CANCEL, LISTENER, STALL_PROBE, RING = STALL_PROBE + MAX_ENDPOINTS };
    struct control *control = argument;
    const struct fault *fault = &control->job->fault;
    uint64_t next_tick_ns = deadline_after(CLOCK_TICK_NS);
    struct pollfd polls[RING + RING_POLLS] = {
        [WAKE] = {.fd = control->wake_fd, .events = POLLIN},
        [FAULT] = {.fd = fault->event_fd, .events = POLLIN},
        [CANCEL] = {.fd = control->job->rendezvous.cancel_fds[0], .events = POLLIN},
        [LISTENER] = {.events = POLLIN}};
    while (control->running) {
        if (polls[WAKE].revents)
            eventfd_read(control->wake_fd, &(eventfd_t){0});
        /* It stays readable, and from now on the ring looks at the record itself. */
        if (polls[FAULT].revents)
            polls[FAULT].fd = -1;
        /* That ends start-up's waits for single peers too. */
        if (polls[CANCEL].revents) {
            job_abort(control->job);
            polls[CANCEL].fd = -1;
        }
        bool tick = clock_ns() >= next_tick_ns;
        if (tick)
            next_tick_ns = deadline_after(CLOCK_TICK_NS);
        pthread_mutex_lock(&control->lock);
        if (polls[LISTENER].revents)
            serve_listener(control);
        if (tick && control->listener)
            listener_sweep(control->listener);
        if (tick && control->tick)
            control->tick(control->tick_context);
        ring_serve(&control->ring, tick);
        size_t poll_count = RING + ring_fill_polls(&control->ring, polls + RING);
        pthread_mutex_unlock(&control->lock);
        stall_probe_serve(control->job);
        stall_probe_fill_polls(&control->job->stall_probe, polls + STALL_PROBE);
        polls[LISTENER].fd = control->listener ? listener_fd(control->listener) : -1;
        socket_poll(polls, poll_count, next_tick_ns);
    }
    return NULL;
}

static chorale_status start_thread(struct control *control)
{
    control->wake_fd = eventfd(0, EFD_CLOEXEC);
    if (control->wake_fd < 0)
        return fail_errno("creating an event descriptor");
    control->running = true;
    chorale_status status = host_start_thread("chorale-control", run, control, &control->thread);
    control->running = status == CHORALE_OK;
    return status;
}

chorale_status control_start(struct job *job, struct listener *listener, struct control **out)
{
    struct control *control = malloc(sizeof *control);
    if (!control) {
        listener_close(listener);
        return fail_memory("the control thread");
    }
    *control = (struct control){.job = job,
                                .listener = listener,
                                .wake_fd = -1,
                                .published_fd = -1,
                                .lock = PTHREAD_MUTEX_INITIALIZER};
    ring_init(job, &control->ring);
    *out = control;
    chorale_status status = start_thread(control);
    if (status != CHORALE_OK || job->size == 1)
        return status;
    int fd;
    status = ring_connect_next(job, &fd);
    if (status == CHORALE_OK) {
        pthread_mutex_lock(&control->lock);
        ring_add_next(&control->ring, fd);
        pthread_mutex_unlock(&control->lock);
    }
    return status;
}

void control_stop(struct control *control)
{
    if (!control)
        return;
    if (atomic_exchange(&control->running, false)) {
        eventfd_write(control->wake_fd, 1);
        pthread_join(control->thread, NULL);
    }
    listener_close(control->listener);
    ring_leave(&control->ring);
    fd_close(&control->wake_fd);
    free(control);
}

void control_check_calls(struct control *control, uint64_t deadline_ns)
{
    pthread_mutex_lock(&control->lock);
    ring_begin_check(&control->ring);
    pthread_mutex_unlock(&control->lock);
    eventfd_write(control->wake_fd, 1);
    for (struct backoff backoff = {0}; control->ring.is_checking && clock_ns() < deadline_ns;)
        backoff_pause(&backoff);
}

void control_say_goodbye(struct control *control)
{
    pthread_mutex_lock(&control->lock);
    ring_set_call_check(&control->ring, (struct call_check){0});
    ring_leave(&control->ring);
    pthread_mutex_unlock(&control->lock);
}

void control_drop_neighbour(struct control *control, enum ring_side side)
{
    pthread_mutex_lock(&control->lock);
    ring_drop_neighbour(&control->ring, side);
    pthread_mutex_unlock(&control->lock);
}

void control_publish(struct control *control, int fd)
{
    pthread_mutex_lock(&control->lock);
    control->published_fd = fd;
    pthread_mutex_unlock(&control->lock);
}

chorale_status control_fetch(const struct job *job, uint32_t peer, int *fd)
{
    int connection;
    chorale_status status = job_connect(job, peer, SERVICE_FETCH, &connection);
    uint64_t deadline_ns = deadline_after(job->connect_timeout_ns);
    if (status == CHORALE_OK && !(socket_await(connection, &job->fault.event_fd, 1, deadline_ns) &&
                                  socket_receive_fd(connection, deadline_ns, fd)))
        status = fail_errno("fetching a descriptor from rank %u", peer);
    fd_close(&connection);
    return status;
}

void control_set_handler(struct control *control, enum service service, control_handler *take,
                         void *context)
{
    pthread_mutex_lock(&control->lock);
    control->takers[service] = (struct taker){take, context};
    pthread_mutex_unlock(&control->lock);
}

void control_set_tick(struct control *control, void (*tick)(void *), void *context)
{
    pthread_mutex_lock(&control->lock);
    control->tick = tick;
    control->tick_context = context;
    pthread_mutex_unlock(&control->lock);
}

void control_set_call_check(struct control *control, struct call_check call_check)
{
    pthread_mutex_lock(&control->lock);
    ring_set_call_check(&control->ring, call_check);
    pthread_mutex_unlock(&control->lock);
}
