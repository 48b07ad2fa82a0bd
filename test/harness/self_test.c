/* Cases with known results, for either driver. test/harness_test.sh checks what is printed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/harness/mpi_driver.h"
#include "test/harness/pool.h"
#include "test/harness/table.h"

static void checks_nothing(int rank)
{
    (void)rank;
}

static void checks_on_rank_1(int rank)
{
    if (rank == 1)
        expect(rank > 0, "rank 1 is not positive");
}

static void fails_on_rank_1(int rank)
{
    expect(rank != 1, "planted");
}

static void skips_on_rank_1(int rank)
{
    if (rank == 1)
        skip("planted");
}

static const struct known_case {
    const char *name;
    void (*run)(int rank);
} known_cases[] = {
    CASE(checks_on_rank_1), CASE(checks_nothing), CASE(fails_on_rank_1), CASE(skips_on_rank_1), {0},
};

static const struct known_case *const tables[] = {known_cases, NULL};
static const struct known_case *current;

/* The check stands for those of a fixture, which must not count. */
static void run_current(int rank)
{
    expect(rank >= 0, "the rank is negative");
    WITH_COUNTING(true, current->run(rank));
}

static int run_under_mpi(const struct filter *filter)
{
    int rank, size;
    mpi_driver_start(MPI_THREAD_SINGLE, &rank, &size);
    EACH_CASE (test, tables, filter) {
        current = test;
        run_current(rank);
        case_report(MPI_COMM_WORLD, "%s", test->name);
    }
    return mpi_driver_finish();
}

static void run_forked_rank(void)
{
    run_current(trial.rank);
}

static int run_forked(const struct filter *filter)
{
    EACH_CASE (test, tables, filter) {
        struct trial next = {.size = 2, .limit_s = 20, .run_rank = run_forked_rank};
        snprintf(next.name, sizeof next.name, "%s", test->name);
        current = test;
        pool_start(&next, 1, NULL);
    }
    return pool_drain(0) ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        die("usage: harness fork PATTERNS, or test/launch 2 harness mpi PATTERNS");
    struct filter filter = {.cases = argv[2]};
    return strcmp(argv[1], "fork") == 0 ? run_forked(&filter) : run_under_mpi(&filter);
}
