/* One end of a channel, and the work that is waiting on it. All of it is under its hub's lock. */
#ifndef TRANSPORTS_CHANNEL_CHANNEL_H
#define TRANSPORTS_CHANNEL_CHANNEL_H

#include <chorale/device/order.h>

#include "transports/transport.h"

struct task {
    enum chorale_order_kind kind; /* from put to flush */
    uint32_t queue;
    char *buffer;
    uint64_t offset, bytes; /* of what is left to do */
    uint64_t value;         /* of a signal; for a kernel's flush, its ticket + 1 */
    struct chorale_channel *channel;
    struct task *next;
};

/* Starts zeroed. */
struct tasks {
    struct task *first, *last;
};

struct chorale_channel {
    chorale_comm *comm; /* these two are the entry points' */
    bool owns_comm;

    struct hub *hub;
    struct tie *tie;       /* NULL if the peer is this rank */
    uint64_t number;       /* among those of the tie, and the same at both ends */
    chorale_channel *next; /* of the tie */
    unsigned flags, peer_flags;

    /* Once it is open, the handle stays as it is and may be read without the lock. */
    atomic_bool is_open;
    chorale_channel_handle handle;

    /* See opening.h. */
    bool has_offer, has_answered, has_answer;
    bool is_mapped, peer_has_mapped;
    uint32_t deed_kind;
    struct region mapping;
    char *peer_memory;

    struct tasks tasks;
    uint64_t posted;                   /* tasks */
    _Atomic uint64_t finished;         /* those that are no longer queued */
    _Atomic uint64_t activity;         /* changes while anything moves between the two ranks */
    uint64_t gets_awaited, last_piece; /* of the relay */
    uint64_t copy_round;               /* of the engines, plus 1 */
};

static inline void tasks_push(struct tasks *tasks, struct task *task)
{
    task->next = NULL;
    *(tasks->first ? &tasks->last->next : &tasks->first) = task;
    tasks->last = task;
}

static inline struct task *tasks_pop(struct tasks *tasks)
{
    struct task *task = tasks->first;
    tasks->first = task->next;
    return task;
}

chorale_status tasks_add(struct tasks *tasks, struct task task);
void tasks_free(struct tasks *tasks);

/* Whether a task stays within `bytes` of memory. A failure says what it tried. */
chorale_status task_check(const struct task *task, size_t bytes, uint32_t owner);

#endif
