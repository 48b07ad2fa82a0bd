/* A fixture with several ranks of one process on the mock driver. Rank r is on GPU r, unless they
 * share GPU 0. */
#ifndef TEST_DRIVER_FIXTURE_H
#define TEST_DRIVER_FIXTURE_H

#include <chorale.h>
#include <criterion/criterion.h>

#include "test/driver/mock.h"

#define SUCCEEDS(call) \
    cr_assert_eq(call, CHORALE_OK, "%s: %s; %s", #call, chorale_last_error(), mock_first_error())

extern struct fixture {
    int size;
    bool shares_a_gpu;
    int ranks_per_node; /* 0 for all */
    chorale_comm *comms[MOCK_GPUS];
} fixture;

/* For a suite's `init`. */
void fixture_open(void);

/* These create the communicators, and clear the log. The first does not wait for the creation. */
void fixture_begin_join(int size, const char *transports);
void fixture_join(int size, const char *transports);

void fixture_expect_transport(const char *name);

/* Every rank uses `transport` instead of nvls, and has logged a warning with these words. */
void fixture_expect_fallback(const char *transport, const char *words);

int fixture_count_in_log(const char *words);

/* These end the communicators, and expect no leak and no misuse of the driver. Aborting waits for
 * the deferred frees. */
void fixture_destroy(void);
void fixture_abort(void);

#endif
