/* Ranks that are threads of the test. */
#ifndef TEST_UNIT_THREADS_H
#define TEST_UNIT_THREADS_H

#include <chorale.h>
#include <pthread.h>

enum { MAX_RANKS = 8 };

extern struct ranks {
    chorale_id id;
    chorale_config config;
    int size;
    chorale_comm *comms[MAX_RANKS];
} ranks;

void ranks_set_up(void);
void ranks_tear_down(void);
void ranks_connect(int size, const char *transports);

/* A function that runs for a rank in a thread of its own. */
struct rank_thread {
    chorale_status (*run)(int rank);
    pthread_t thread;
    int rank;
    chorale_status status;
    char error[1024];
};

void rank_thread_start(struct rank_thread *thread, chorale_status (*run)(int), int rank);
void rank_thread_finish(struct rank_thread *thread, chorale_status wanted, const char *words);

/* Runs it for every rank at once, and expects success. */
void ranks_run(chorale_status (*run)(int));

chorale_status rank_join(int rank);
chorale_status rank_reduce(int rank);
chorale_status rank_destroy(int rank);

#endif
