/* The result of a case, and the PASS, FAIL or SKIP line that reports it. */
#ifndef TEST_HARNESS_RESULT_H
#define TEST_HARNESS_RESULT_H

#include <stdatomic.h>

#define REASON_BYTES 2048
#define NO_RANK (-1)

/* From best to worst. */
enum outcome { PASSED, SKIPPED, FAILED };

struct result {
    enum outcome outcome;
    atomic_ulong checks;
    int rank; /* that gave the reason, or NO_RANK */
    char reason[REASON_BYTES];
};

/* Prints and returns the worst of a case's results, and adds a line for each other failure. A case
 * fails if it has neither skipped nor made a check. `hint` ends a FAIL line. */
enum outcome results_print(const char *name, const struct result *results, int count,
                           const char *hint);

#endif
