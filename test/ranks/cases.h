/* The tables of rank cases, and helpers that they share. All ranks of a team run a case. It starts
 * with team->comms[0] connected, and may leave the communicators in any state that its
 * ranks share. */
#ifndef TEST_RANKS_CASES_H
#define TEST_RANKS_CASES_H

#include "test/harness/table.h"
#include "test/ranks/batch.h"

#undef LENGTH /* the cases count in ints */
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

struct rank_case {
    const char *name; /* NULL ends a table */
    void (*run)(struct team *team);
    unsigned topic; /* a set of `enum topic`; a layout that has any of them runs the case */
    int min_ranks;
};

extern const struct rank_case collective_cases[], transfer_cases[], sequence_cases[], comm_cases[],
    setting_cases[], refusal_cases[], cpu_refusal_cases[], mismatch_cases[], stall_cases[],
    arithmetic_cases[], argument_cases[], creation_cases[], thread_cases[], registration_cases[],
    split_cases[], request_cases[], memory_cases[], huge_cases[], stream_cases[], graph_cases[],
    gpu_memory_cases[], gpu_reuse_cases[], gpu_thread_cases[], cpu_registration_cases[],
    cpu_mismatch_cases[], network_cases[], gpu_sum_cases[], message_cases[], address_cases[],
    channel_cases[], channel_fault_cases[], gpu_channel_cases[], function_cases[], strided_cases[],
    driving_cases[], gpu_bounce_cases[], window_cases[], suspend_cases[], cpu_arithmetic_cases[],
    ml_cases[], gpu_ml_cases[];

/* The value of --seed, which is the same on all ranks. */
extern uint64_t run_seed;

/* ---- Shared by several files of cases ---- */

/* For cases that sample, so that each layout takes another sample. */
uint64_t seed_of_layout(const struct team *team);

struct counts {
    int length;
    size_t values[32];
};

/* Counts from 0 up to about `max_bytes`, on both sides of each size at which the protocol may
 * change. */
struct counts counts_at_boundaries(const struct team *team, chorale_type type, size_t max_bytes);

/* One odd count well inside each protocol's range, up to `max_bytes`. */
struct counts counts_of_protocols(chorale_type type, size_t max_bytes);

/* Runs `call` at the counts_at_boundaries(). */
void run_at_boundaries(const struct team *team, struct call call, size_t max_bytes);

/* Collective. Runs a small call of each basic kind. */
void expect_usable(void);

/* Makes the batch's first call and waits for it. Returns the first failure, and expects nothing. */
chorale_status call_and_sync(const struct team *team);

/* Polls the communicator until it fails, for as long as a failure may take to reach this rank. */
chorale_status await_failure(const struct team *team);

#endif
