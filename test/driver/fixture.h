/* Ranks of one process on the double. Rank r is on GPU r, unless they share GPU 0. */
#ifndef TEST_DRIVER_FIXTURE_H
#define TEST_DRIVER_FIXTURE_H

#include <chorale.h>
#include <criterion/criterion.h>

#include "test/driver/mock.h"

#define SUCCEEDS(call) \
    cr_assert_eq(call, CHORALE_OK, "%s: %s; %s", #call, chorale_last_error(), mock_first_error())

extern struct fixture {
    int size;
    bool shares_a_gpu, spans_nodes;
    chorale_comm *comms[MOCK_GPUS];
} fixture;

/* For a suite's `init`. */
void fixture_open(void);

/* These start the log afresh. The first leaves the creation going on. */
void fixture_begin_join(int size, const char *transports);
void fixture_join(int size, const char *transports);

void fixture_expect_transport(const char *name);

/* Every rank uses `transport` instead of nvls, and has logged a warning with these words. */
void fixture_expect_fallback(const char *transport, const char *words);

int fixture_count_in_log(const char *words);

/* Both expect that nothing is left, and no flaw. Aborting goes on to free the debris. */
void fixture_destroy(void);
void fixture_abort(void);

#endif
