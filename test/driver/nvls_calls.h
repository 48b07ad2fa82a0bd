/* Calls by all ranks of the fixture, whose outputs are checked against the reference. */
#ifndef TEST_DRIVER_NVLS_CALLS_H
#define TEST_DRIVER_NVLS_CALLS_H

#include "test/driver/fixture.h"

#define BUFFER_BYTES ((size_t)8 << 20)

enum shape { SUM_FOR_ALL, SUM_FOR_EACH, COPY_FROM_EACH, COPY_FROM_ROOT, SHAPES };

struct call_case {
    enum shape shape;
    chorale_type type;
    size_t count;
    bool is_in_place;
    bool is_staggered; /* each rank's buffers have another alignment */
};

/* By rank. Outputs lie early in the first half, and inputs early in the second. */
extern char *buffers[MOCK_GPUS];

/* Plain buffers are never bound to the multicast object. Shareable ones are bound on first use. */
void buffers_allocate_plain(void);
void buffers_allocate_shareable(void);
void buffers_free(void);

/* Writes new inputs, and poisons the outputs. */
void call_case_load(struct call_case call);
chorale_status call_case_enqueue(struct call_case call, int rank);

/* Waits for the calls, and checks the outputs. Inputs and guard bytes must be unchanged. */
void call_case_check(struct call_case call);

/* Expects all memory to be as it was loaded. */
void call_case_expect_untouched(void);

/* Loads, calls on all ranks, and checks, also that each launched one multicast kernel. */
void call_case_run(struct call_case call);

#endif
