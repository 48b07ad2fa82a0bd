/* A clerk is a thread that does chores in the order posted. It starts with the first one. */
#ifndef LIB_WORK_QUEUE_H
#define LIB_WORK_QUEUE_H

#include "lib/host.h"

/* The first member of whatever describes one. */
struct work_item {
    struct work_item *next;
};

typedef void work_handler(void *context, struct work_item *chore);

struct work_queue {
    const char *name;
    work_handler *perform;
    void *context;

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t wake;
    struct work_item *first, **end;
    bool is_running, must_stop;
    pthread_t thread;
};

void work_queue_init(const char *name, work_handler *perform, void *context,
                     struct work_queue *work_queue);

/* Never waits for a chore. On failure this one is still the caller's. */
chorale_status work_queue_post(struct work_queue *work_queue, struct work_item *chore);

/* Returns when all chores are done. */
void work_queue_close(struct work_queue *work_queue);

#endif
