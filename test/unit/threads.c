#include "test/unit/threads.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

struct ranks ranks = {.config = CHORALE_CONFIG_INIT};

void ranks_set_up(void)
{
    clearenv();
    setenv("CHORALE_IFNAME", "lo", 1);
    setenv("CHORALE_LOG", "off", 1);
    ranks.config.device = CHORALE_DEVICE_HOST;
    ranks.config.timeout_s = 15;
}

void ranks_tear_down(void)
{
    for (int rank = 0; rank < ranks.size; rank++)
        chorale_comm_abort(ranks.comms[rank]);
}

static void *run_errand(void *argument)
{
    struct rank_thread *thread = argument;
    thread->status = thread->run(thread->rank);
    strncpy(thread->error, chorale_last_error(), sizeof thread->error - 1);
    return NULL;
}

void rank_thread_start(struct rank_thread *thread, chorale_status (*run)(int), int rank)
{
    *thread = (struct rank_thread){.run = run, .rank = rank};
    cr_assert_eq(pthread_create(&thread->thread, NULL, run_errand, thread), 0);
}

void rank_thread_finish(struct rank_thread *thread, chorale_status wanted, const char *words)
{
    pthread_join(thread->thread, NULL);
    cr_assert(thread->status == wanted && strstr(thread->error, words), "rank %d got %s: %s",
              thread->rank, chorale_status_name(thread->status), thread->error);
}

chorale_status rank_join(int rank)
{
    return chorale_comm_init_id(&ranks.id, rank, ranks.size, &ranks.config, &ranks.comms[rank]);
}

void ranks_run(chorale_status (*run)(int))
{
    struct rank_thread threads[MAX_RANKS];
    for (int rank = 0; rank < ranks.size; rank++)
        rank_thread_start(&threads[rank], run, rank);
    for (int rank = 0; rank < ranks.size; rank++)
        rank_thread_finish(&threads[rank], CHORALE_OK, "");
}

void ranks_connect(int size, const char *transports)
{
    ranks.size = size;
    ranks.config.transports = transports;
    cr_assert_eq(chorale_id_create(&ranks.id), CHORALE_OK);
    ranks_run(rank_join);
}

chorale_status rank_destroy(int rank)
{
    chorale_status status = chorale_comm_destroy(ranks.comms[rank]);
    ranks.comms[rank] = NULL;
    return status;
}

chorale_status rank_reduce(int rank)
{
    int value = 1;
    return chorale_allreduce(&value, &value, 1, CHORALE_INT32, CHORALE_SUM, ranks.comms[rank],
                             NULL);
}
