#include "lib/work_queue.h"

#include "lib/host.h"

#define MAX_IDLE_S 1

static struct pool {
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_finished;
    STAILQ_HEAD(, work_queue) waiting; /* for a thread */
    uint32_t queues, threads;
    uint32_t active_queues; /* never more than there are threads */
} pool;

static void reset_pool(void)
{
    pool = (struct pool){.lock = PTHREAD_MUTEX_INITIALIZER,
                         .has_work = PTHREAD_COND_INITIALIZER,
                         .has_finished = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&pool.waiting);
}

__attribute__((constructor(101))) static void start_pool(void)
{
    reset_pool();
    pthread_atfork(NULL, NULL, reset_pool);
}

/* NULL if the thread is to end. */
static struct work_queue *await_queue(void)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += MAX_IDLE_S;
    while (STAILQ_EMPTY(&pool.waiting) && pool.queues &&
           pthread_cond_timedwait(&pool.has_work, &pool.lock, &deadline) == 0)
        ;
    struct work_queue *queue = STAILQ_FIRST(&pool.waiting);
    if (queue)
        STAILQ_REMOVE_HEAD(&pool.waiting, link);
    return queue;
}

static void *run(void *unused)
{
    pthread_detach(pthread_self());
    pthread_mutex_lock(&pool.lock);
    for (struct work_queue *queue; (queue = await_queue());) {
        for (struct work_item *item; (item = STAILQ_FIRST(&queue->items));) {
            STAILQ_REMOVE_HEAD(&queue->items, link);
            pthread_mutex_unlock(&pool.lock);
            queue->handle(queue->context, item);
            pthread_mutex_lock(&pool.lock);
        }
        queue->is_active = false;
        pool.active_queues--;
        pthread_cond_broadcast(&pool.has_finished);
    }
    pool.threads--;
    pthread_cond_broadcast(&pool.has_finished);
    pthread_mutex_unlock(&pool.lock);
    return unused;
}

void work_queue_init(work_handler *handle, void *context, struct work_queue *queue)
{
    *queue = (struct work_queue){.handle = handle, .context = context};
    STAILQ_INIT(&queue->items);
    pthread_mutex_lock(&pool.lock);
    pool.queues++;
    pthread_mutex_unlock(&pool.lock);
}

static chorale_status activate(struct work_queue *queue)
{
    if (pool.active_queues == pool.threads) {
        chorale_status status = host_start_thread("chorale-worker", run, NULL, &(pthread_t){0});
        if (status != CHORALE_OK)
            return status;
        pool.threads++;
    }
    pool.active_queues++;
    queue->is_active = true;
    STAILQ_INSERT_TAIL(&pool.waiting, queue, link);
    pthread_cond_signal(&pool.has_work);
    return CHORALE_OK;
}

chorale_status work_queue_post(struct work_queue *queue, struct work_item *item)
{
    pthread_mutex_lock(&pool.lock);
    chorale_status status = queue->is_active ? CHORALE_OK : activate(queue);
    if (status == CHORALE_OK)
        STAILQ_INSERT_TAIL(&queue->items, item, link);
    pthread_mutex_unlock(&pool.lock);
    return status;
}

void work_queue_close(struct work_queue *queue)
{
    pthread_mutex_lock(&pool.lock);
    while (queue->is_active)
        pthread_cond_wait(&pool.has_finished, &pool.lock);
    if (!--pool.queues)
        pthread_cond_broadcast(&pool.has_work);
    while (!pool.queues && pool.threads)
        pthread_cond_wait(&pool.has_finished, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
}
