/* A work queue handles its items one at a time, in the order posted, on a thread from a pool that
 * the process shares. The pool grows with the queues that have work, so a handler that stalls holds
 * up no other queue. Threads end when they have been idle for a while, or with the last queue. */
#ifndef LIB_WORK_QUEUE_H
#define LIB_WORK_QUEUE_H

#include <sys/queue.h>

#include "lib/status.h"

/* The first member of whatever describes the work. */
struct work_item {
    STAILQ_ENTRY(work_item) link;
};

typedef void work_handler(void *context, struct work_item *item);

struct work_queue {
    work_handler *handle;
    void *context;
    /* The pool's lock guards the rest. */
    STAILQ_HEAD(, work_item) items;
    bool is_active; /* it has a thread, or waits for one */
    STAILQ_ENTRY(work_queue) link;
};

void work_queue_init(work_handler *handle, void *context, struct work_queue *queue);

/* Never waits for a handler. On failure the item is still the caller's. */
chorale_status work_queue_post(struct work_queue *queue, struct work_item *item);

/* Returns when all items have been handled. */
void work_queue_close(struct work_queue *queue);

#endif
