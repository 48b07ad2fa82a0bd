/* What this rank has found in the current case. A case goes on after a failure, so that all ranks
 * keep making the same MPI calls. */
#ifndef TEST_RANKS_VERDICT_H
#define TEST_RANKS_VERDICT_H

#include <chorale.h>
#include <mpi.h>
#include <stdbool.h>

#include "lib/base.h"

/* These return whether the expectation held. The first one that does not is reported. */
bool expect(bool holds, const char *format, ...) PRINTF_LIKE(2);
bool expect_status(chorale_status got, chorale_status wanted, const char *what);
#define EXPECT_OK(call) expect_status(call, CHORALE_OK, #call)

/* Whether chorale_last_error() has `words`, and not just as a part of a longer word or number. */
bool error_mentions(const char *words);
bool error_mentions_rank(int rank);
bool expect_mention(const char *words);
bool expect_rank_mention(int rank);

void skip(const char *format, ...) PRINTF_LIKE(1);

/* Ends the whole run, for a failure of the test's own machinery. It kills the other ranks, which
 * can wedge a shared GPU, so it is not for use while calls are in progress. */
_Noreturn void die(const char *format, ...) PRINTF_LIKE(1);

bool verdict_failed(void);

/* Collective. Rank 0 prints PASS, FAIL or SKIP with `name`; every rank starts afresh. */
void verdict_report(MPI_Comm mpi, const char *name);

#endif
