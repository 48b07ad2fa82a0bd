/* The process's one control thread. It serves all jobs, so nothing that runs on it may block or
 * call CUDA. One recursive lock guards all state in this folder. The thread holds it while it runs
 * a callback, and any other thread may take it. */
#ifndef BOOTSTRAP_CONTROL_EVENT_LOOP_H
#define BOOTSTRAP_CONTROL_EVENT_LOOP_H

#include <sys/queue.h>

#include "lib/status.h"

/* The thread runs while there is a reference. The caller of these two must not hold the lock. */
chorale_status event_loop_ref(void);
void event_loop_unref(void);

void control_lock(void);
void control_unlock(void);

/* Wakes the thread to run the hooks. It takes no lock, and does nothing if there is no thread. */
void event_loop_wake(void);

/* ---- The rest needs the lock ---- */

struct event_source {
    void (*serve)(void *context);
    void *context;
};

/* Serves the source while `fd` has any of these epoll events. A second call replaces the first.
 * A source may be freed by a hook or by another thread, but not while sources are being served. */
bool event_loop_add(int fd, uint32_t events, struct event_source *source);
void event_loop_remove(int fd);

/* Removes and closes the descriptor, unless it is negative. */
void event_loop_close(int *fd);

/* Runs every CLOCK_TICK_NS with `is_tick` true, and after a wake with it false. */
struct event_hook {
    void (*run)(void *context, bool is_tick);
    void *context;
    LIST_ENTRY(event_hook) link;
};

void event_loop_add_hook(struct event_hook *hook);
void event_loop_remove_hook(struct event_hook *hook);

#endif
