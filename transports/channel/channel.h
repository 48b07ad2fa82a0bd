/* One end of a channel, and the work that is waiting on it. All of it is under its hub's lock. */
#ifndef TRANSPORTS_CHANNEL_CHANNEL_H
#define TRANSPORTS_CHANNEL_CHANNEL_H

#include <chorale/device/detail/command.h>

#include "lib/interval_tree.h"
#include "transports/core/transport.h"

struct task {
    enum chorale_command_kind kind; /* from put to flush */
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

    struct channel_proxy *channel_proxy;
    struct relay *relay;   /* NULL if the peer is this rank */
    uint64_t number;       /* among those of the tie, and the same at both ends */
    uint64_t place;        /* the same, but counting the opens that were refused */
    chorale_channel *next; /* of the tie */
    unsigned flags, peer_flags;

    /* Once it is open, the handle stays as it is and may be read without the lock. */
    atomic_bool is_open;
    chorale_channel_handle handle;

    /* See opening.h. */
    bool has_offer, has_answered, has_answer;
    bool is_mapped, peer_has_mapped;
    uint32_t mem_handle_kind;
    struct region mapping;
    char *peer_memory;

    /* See exposure.h. The range is under that file's lock. */
    uint32_t peer_index;
    bool peer_is_in_process;
    atomic_bool has_closing_letter;
    bool is_copying, is_getting; /* on copy engines */
    bool is_listed;
    struct interval range;

    struct tasks tasks;
    uint64_t posted;           /* tasks */
    _Atomic uint64_t finished; /* those that are no longer queued */
    _Atomic uint64_t activity; /* counts the pieces of data that it has moved or queued behind */
    uint64_t gets_awaited, last_piece, replies_seen; /* of the relay */
    uint64_t progress_seen, progress_ns;             /* by channel_proxy_find_unflushed() */
};

/* Changes while a flush gets anywhere. It needs no lock. */
static inline uint64_t channel_progress(const chorale_channel *channel)
{
    return channel->activity + channel->finished;
}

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
