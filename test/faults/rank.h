/* A fault case's steps in a rank: making communicators, and checking how they fail. */
#ifndef TEST_FAULTS_RANK_H
#define TEST_FAULTS_RANK_H

#include <pthread.h>

#include "test/faults/scenario.h"

/* Returns the set of ranks that have been killed, once they are all gone. */
unsigned rank_await_deaths(void);

/* Opens the device and allocates the buffers. It is a rank's first use of CUDA. */
void rank_open(void);

chorale_config rank_config(void);

/* Collective. Returns a new unique id, which the case's id_maker creates. */
chorale_id rank_share_id(void);

/* Collective. Makes a communicator, and checks that it has the layout's transports. */
chorale_comm *rank_connect(void);

/* Collective. Checks a call, and then more until large ones skip staging if the layout says so. */
void rank_warm_up(chorale_comm *comm);

/* Opens, connects and warms up. Its checks do not count as the case's own. */
chorale_comm *rank_start(void);

/* Polls the communicator until it fails or the time comes, and returns its status. */
chorale_status await_status(const chorale_comm *comm, double deadline_s);

/* The latest error must name one of `ranks`. */
void expect_named(unsigned ranks);

/* `status` must report the death of one of `ranks`, and be in time. */
void expect_death(chorale_status status, unsigned ranks);

/* Destroying must report the failure, be quick, and release the streams. */
void destroy_failed(chorale_comm *comm);

void expect_idle_streams(void);

/* A thread that aborts `comm` at the next supervisor_notify(). */
struct aborter {
    chorale_comm *comm;
    pthread_t thread;
    double start_s;
};

void aborter_start(struct aborter *aborter, chorale_comm *comm);

/* Call it when the wait that the abort should end is over. Both must have been quick. */
void aborter_finish(struct aborter *aborter);

#endif
