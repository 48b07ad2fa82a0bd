/* The checks that cases make. What happens after a failure or a skip is up to the driver: the case
 * goes on under mpi_driver.h, and ends at once under supervisor.h. */
#ifndef TEST_HARNESS_CHECK_H
#define TEST_HARNESS_CHECK_H

#include <chorale.h>

#include "lib/base.h"
#include "test/harness/result.h"

/* These return whether the check held. */
bool expect(bool holds, const char *format, ...) PRINTF_LIKE(2);
bool expect_status(chorale_status got, chorale_status wanted, const char *what);
#define EXPECT_OK(call) expect_status(call, CHORALE_OK, #call)

/* At most `limit_s` may have passed since now_s() gave `start_s`. */
bool expect_within(double start_s, double limit_s, const char *what);

/* Whether `text` has the words, and not just as a part of a longer word or number. */
bool text_mentions(const char *text, const char *format, ...) PRINTF_LIKE(2);

/* The same for chorale_last_error(). */
bool error_mentions(const char *words);
bool error_mentions_rank(int rank);
bool expect_mention(const char *words);
bool expect_rank_mention(int rank);

void skip(const char *format, ...) PRINTF_LIKE(1);

/* Reports a failure of the test's own machinery, and kills the other ranks. That can wedge a shared
 * GPU, so it is not for use while calls are in progress. */
_Noreturn void die(const char *format, ...) PRINTF_LIKE(1);

/* Checks count only inside WITH_COUNTING(true, ...), which a program puts around each case. So the
 * checks of a fixture can fail a case, but cannot pass one that checks nothing itself. */
bool set_counting(bool counts); /* returns the setting before */
#define WITH_COUNTING(counts, statement) \
    do { \
        bool counted_before = set_counting(counts); \
        statement; \
        set_counting(counted_before); \
    } while (0)

/* What a driver supplies. Until it has, any failure is printed and ends the process. */
struct check_handler {
    atomic_ulong *count;
    void (*record)(enum outcome outcome, const char *reason); /* SKIPPED or FAILED */
    void (*abort)(const char *reason);                        /* does not return */
};

void set_check_handler(struct check_handler new_handler);

#endif
