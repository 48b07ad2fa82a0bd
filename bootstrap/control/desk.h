/* A desk is a thread that serves connections which the control thread has taken in, where that
 * could take long. It starts with its first visitor. */
#ifndef BOOTSTRAP_CONTROL_DESK_H
#define BOOTSTRAP_CONTROL_DESK_H

#include <stddef.h>

#include "lib/host.h"

struct visitor {
    int fd;
    uint32_t peer;
    struct visitor *next;
    _Alignas(max_align_t) char state[]; /* the task's; it starts zeroed */
};

/* Called while the socket is readable. Returns false if it is of no more use. */
typedef bool desk_task(void *context, struct visitor *visitor);

struct desk {
    const char *name;
    desk_task *serve;
    void *context;
    int epoll_fd, stop_fd;
    bool is_running;
    pthread_t thread;
    struct visitor *visitors;
};

void desk_init(const char *name, desk_task *serve, void *context, struct desk *desk);

/* For the control thread. Takes over `fd`, even on failure. */
chorale_status desk_admit(struct desk *desk, uint32_t peer, int fd, size_t state_bytes);

/* No visitor may be admitted any more. `forget`, unless NULL, gets each one's state. */
void desk_close(struct desk *desk, void (*forget)(void *state));

#endif
