/* A rank's one pair of buffers, and calls on them with results that are checked exactly. The calls
 * are on 32-bit integers, and work on a communicator of any size. Their `count` is that of the
 * larger buffer, and is rounded up where each rank has a part. */
#ifndef TEST_FAULTS_BUFFERS_H
#define TEST_FAULTS_BUFFERS_H

#include "lib/base.h"
#include "test/harness/call.h"

#define MAX_COUNT (2 * MIB)

#define SMALL_ALLREDUCE .kind = ALLREDUCE, .count = 100
#define LARGE_ALLREDUCE .kind = ALLREDUCE, .count = MAX_COUNT
#define LARGE_RING .kind = RING, .count = MAX_COUNT

/* The kinds of call that these tests make. */
#define TESTED_KINDS 6
extern const enum call_kind tested_kinds[TESTED_KINDS];

void buffers_open(void);
void buffers_close(void);

/* Overwrites both buffers, as a caller that reuses them does, and checks that they stay so. */
void buffers_mark(void);
void buffers_expect_mark(void);

/* Fills the input and poisons the output. Like check_call(), it waits for the first stream. */
void load_call(chorale_comm *comm, struct call call);
chorale_status launch_call(chorale_comm *comm, struct call call);
void check_call(chorale_comm *comm, struct call call);

/* Launches and waits. */
chorale_status make_call(chorale_comm *comm, struct call call);

/* Loads, makes and checks. An error is returned, but a wrong result fails the case. */
chorale_status run_call(chorale_comm *comm, struct call call);

/* Repeats the call until it fails. It calls rank_notify() after the first. */
chorale_status call_until_failure(chorale_comm *comm, struct call call);

/* One call of each tested kind must work, some small and some large. */
void expect_working(chorale_comm *comm);

#endif
