#include "lib/work_queue.h"

void clerk_init(const char *name, clerk_task *perform, void *context, struct clerk *clerk)
{
    *clerk = (struct clerk){.name = name,
                            .perform = perform,
                            .context = context,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .wake = PTHREAD_COND_INITIALIZER,
                            .end = &clerk->first};
}

/* NULL when it is time to stop. */
static struct chore *await_chore(struct clerk *clerk)
{
    pthread_mutex_lock(&clerk->lock);
    while (!clerk->first && !clerk->must_stop)
        pthread_cond_wait(&clerk->wake, &clerk->lock);
    struct chore *chore = clerk->first;
    if (chore)
        clerk->first = chore->next;
    if (!clerk->first)
        clerk->end = &clerk->first;
    pthread_mutex_unlock(&clerk->lock);
    return chore;
}

static void *run(void *argument)
{
    struct clerk *clerk = argument;
    for (struct chore *chore; (chore = await_chore(clerk));)
        clerk->perform(clerk->context, chore);
    return NULL;
}

chorale_status clerk_post(struct clerk *clerk, struct chore *chore)
{
    pthread_mutex_lock(&clerk->lock);
    chorale_status status =
        clerk->is_running ? CHORALE_OK : host_start_thread(clerk->name, run, clerk, &clerk->thread);
    clerk->is_running = status == CHORALE_OK;
    if (clerk->is_running) {
        chore->next = NULL;
        *clerk->end = chore;
        clerk->end = &chore->next;
        pthread_cond_signal(&clerk->wake);
    }
    pthread_mutex_unlock(&clerk->lock);
    return status;
}

void clerk_close(struct clerk *clerk)
{
    pthread_mutex_lock(&clerk->lock);
    clerk->must_stop = true;
    pthread_cond_signal(&clerk->wake);
    pthread_mutex_unlock(&clerk->lock);
    if (clerk->is_running)
        pthread_join(clerk->thread, NULL);
}
