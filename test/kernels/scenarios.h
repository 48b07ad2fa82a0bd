/* Sequences of collectives that the tests of several kernels share. Calls are queued several at a
 * time, so that ranks drift apart and launches overlap. */
#ifndef TEST_KERNELS_SCENARIOS_H
#define TEST_KERNELS_SCENARIOS_H

#include "test/kernels/calls.h"
#include "test/support/ml_calls.h"

#define ANY_PACKETS "[a-z_]*packet[a-z_]*_[0-9]+"

extern const chorale_type common_types[3];

/* Each collective before `end`, in place and not. Alignment, type, operator and root rotate. A
 * scan may take any one kernel, as its ranks have plans of different shapes. */
void run_collectives(enum collective end, size_t count, const char *kernels);

void run_barrier(const char *kernels);

/* The second has the reductions that only the pipeline kernel takes, and the first the rest. */
void run_types_and_operators(size_t bytes, const char *kernels);
void run_elementwise_reductions(size_t bytes);

/* Each call reads what the one before has written, which a kernel that starts early must await. */
void run_chain(enum path path, size_t count, int calls);

/* Lane counters start 80 below their wrap, and each call moves at least two pieces on each lane. */
void run_across_the_wrap(enum path path, size_t count);

void run_with_late_rank(enum path path, size_t count);

void run_registered(enum path path);

/* Gives the rank a buffer that peers cannot map, and returns the one that it had. */
char *use_managed_buffer(int rank);

void restore_buffer(int rank, char *before);

/* The others offer their buffers, and must withdraw them. */
void run_with_one_rank_unregistered(enum path path);

struct ml_rank ml_rank_at(int rank);

/* Queues a call of chorale_ml.h, and returns its region. */
size_t ml_queue(struct ml_call call, const char *kernels);

/* Norms whose rows straddle slices, tiles and parts, in place and not. */
void run_long_norms(const char *kernels);

#endif
