#include "lib/work_queue.h"

void work_queue_init(const char *name, work_handler *perform, void *context,
                     struct work_queue *work_queue)
{
    *work_queue = (struct work_queue){.name = name,
                                      .perform = perform,
                                      .context = context,
                                      .lock = PTHREAD_MUTEX_INITIALIZER,
                                      .wake = PTHREAD_COND_INITIALIZER,
                                      .end = &work_queue->first};
}

/* NULL when it is time to stop. */
static struct work_item *await_chore(struct work_queue *work_queue)
{
    pthread_mutex_lock(&work_queue->lock);
    while (!work_queue->first && !work_queue->must_stop)
        pthread_cond_wait(&work_queue->wake, &work_queue->lock);
    struct work_item *chore = work_queue->first;
    if (chore)
        work_queue->first = chore->next;
    if (!work_queue->first)
        work_queue->end = &work_queue->first;
    pthread_mutex_unlock(&work_queue->lock);
    return chore;
}

static void *run(void *argument)
{
    struct work_queue *work_queue = argument;
    for (struct work_item *chore; (chore = await_chore(work_queue));)
        work_queue->perform(work_queue->context, chore);
    return NULL;
}

chorale_status work_queue_post(struct work_queue *work_queue, struct work_item *chore)
{
    pthread_mutex_lock(&work_queue->lock);
    chorale_status status =
        work_queue->is_running
            ? CHORALE_OK
            : host_start_thread(work_queue->name, run, work_queue, &work_queue->thread);
    work_queue->is_running = status == CHORALE_OK;
    if (work_queue->is_running) {
        chore->next = NULL;
        *work_queue->end = chore;
        work_queue->end = &chore->next;
        pthread_cond_signal(&work_queue->wake);
    }
    pthread_mutex_unlock(&work_queue->lock);
    return status;
}

void work_queue_close(struct work_queue *work_queue)
{
    pthread_mutex_lock(&work_queue->lock);
    work_queue->must_stop = true;
    pthread_cond_signal(&work_queue->wake);
    pthread_mutex_unlock(&work_queue->lock);
    if (work_queue->is_running)
        pthread_join(work_queue->thread, NULL);
}
