/* Calls on 32-bit integers, with results that are checked exactly. They share one pair of buffers,
 * and work on a communicator of any size. */
#ifndef TEST_FAULTS_CALLS_H
#define TEST_FAULTS_CALLS_H

#include <chorale.h>

#include "lib/base.h"

#define MOST_COUNT (2 * MIB)

/* In a RING each rank sends to the next, and receives from the one before. */
enum call_kind { ALLREDUCE, BROADCAST, RING, ALLGATHER, REDUCE_SCATTER, ALLTOALL, CALL_KINDS };

struct call {
    enum call_kind kind;
    size_t count; /* of the larger buffer; rounded down where each rank has a part */
    int root;
    int stream;    /* which of the device's */
    uint32_t salt; /* varies the data */
};

#define SMALL_ALLREDUCE .kind = ALLREDUCE, .count = 100
#define LARGE_ALLREDUCE .kind = ALLREDUCE, .count = MOST_COUNT
#define LARGE_RING .kind = RING, .count = MOST_COUNT

void calls_open(void);
void calls_close(void);

/* Fills the input and poisons the output. Like call_check(), it waits for the first stream. */
void call_load(chorale_comm *comm, struct call call);
/* Overwrites both buffers, as a caller that reuses them does, and sees that they stay so. */
void calls_mark(void);
void calls_expect_mark(void);

chorale_status call_launch(chorale_comm *comm, struct call call);
void call_check(chorale_comm *comm, struct call call);

/* Launches and waits. */
chorale_status call_make(chorale_comm *comm, struct call call);

/* Loads, makes and checks. A call that fails is left to the caller, but a wrong result is not. */
chorale_status call_run(chorale_comm *comm, struct call call);

/* Repeats the call until it fails, and cues the supervisor once the traffic flows. */
chorale_status call_until_failure(chorale_comm *comm, struct call call);

/* One call of each kind must work, some small and some large. */
void expect_working(chorale_comm *comm);

#endif
