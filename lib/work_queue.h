/* A clerk is a thread that does chores in the order posted. It starts with the first one. */
#ifndef LIB_WORK_QUEUE_H
#define LIB_WORK_QUEUE_H

#include "lib/host.h"

/* The first member of whatever describes one. */
struct chore {
    struct chore *next;
};

typedef void clerk_task(void *context, struct chore *chore);

struct clerk {
    const char *name;
    clerk_task *perform;
    void *context;

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t wake;
    struct chore *first, **end;
    bool is_running, must_stop;
    pthread_t thread;
};

void clerk_init(const char *name, clerk_task *perform, void *context, struct clerk *clerk);

/* Never waits for a chore. On failure this one is still the caller's. */
chorale_status clerk_post(struct clerk *clerk, struct chore *chore);

/* Returns when all chores are done. */
void clerk_close(struct clerk *clerk);

#endif
