#include "test/ranks/verdict.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/ranks/layout.h"

enum outcome { PASSED, SKIPPED, FAILED };

static struct verdict {
    enum outcome outcome;
    char reason[1020];
} verdict;

static void record(enum outcome outcome, const char *format, va_list arguments)
{
    if (outcome <= verdict.outcome)
        return;
    verdict.outcome = outcome;
    vsnprintf(verdict.reason, sizeof verdict.reason, format, arguments);
    for (char *at = strchr(verdict.reason, '\n'); at; at = strchr(at, '\n'))
        *at = ' ';
}

bool expect(bool holds, const char *format, ...)
{
    if (holds)
        return true;
    va_list arguments;
    va_start(arguments, format);
    record(FAILED, format, arguments);
    va_end(arguments);
    return false;
}

bool expect_status(chorale_status got, chorale_status wanted, const char *what)
{
    if (got == wanted)
        return true;
    return expect(false, "%s gave %s, not %s: %s", what, chorale_status_name(got),
                  chorale_status_name(wanted), got == CHORALE_OK ? "" : chorale_last_error());
}

static bool is_word_part(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

bool error_mentions(const char *words)
{
    const char *message = chorale_last_error();
    for (const char *at = strstr(message, words); at; at = strstr(at + 1, words))
        if ((at == message || !is_word_part(at[-1])) && !is_word_part(at[strlen(words)]))
            return true;
    return false;
}

bool error_mentions_rank(int rank)
{
    char words[32];
    snprintf(words, sizeof words, "rank %d", rank);
    return error_mentions(words);
}

bool expect_rank_mention(int rank)
{
    return expect(error_mentions_rank(rank), "rank %d is not in the message \"%s\"", rank,
                  chorale_last_error());
}

bool expect_mention(const char *words)
{
    return expect(error_mentions(words), "\"%s\" is not in the message \"%s\"", words,
                  chorale_last_error());
}

void skip(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    record(SKIPPED, format, arguments);
    va_end(arguments);
}

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    abort();
}

bool verdict_failed(void)
{
    return verdict.outcome == FAILED;
}

/* One line that counts, then one for each rank that has something else to say. */
static void print_verdicts(const struct verdict *verdicts, int size, const char *name)
{
    int worst = 0;
    for (int rank = 1; rank < size; rank++)
        if (verdicts[rank].outcome > verdicts[worst].outcome)
            worst = rank;

    const char *reason = verdicts[worst].reason;
    if (verdicts[worst].outcome == PASSED)
        printf("PASS %s\n", name);
    else if (verdicts[worst].outcome == SKIPPED)
        printf("SKIP %s: %s\n", name, reason);
    else
        printf("FAIL %s: on rank %d, %s\n", name, worst, reason);
    for (int rank = worst + 1; rank < size; rank++)
        if (verdicts[rank].outcome == FAILED && strcmp(verdicts[rank].reason, reason) != 0)
            printf("    on rank %d, %s\n", rank, verdicts[rank].reason);
    fflush(stdout);
}

void verdict_report(MPI_Comm mpi, const char *name)
{
    struct verdict verdicts[MAX_RANKS];
    int rank, size;
    MPI_Comm_rank(mpi, &rank);
    MPI_Comm_size(mpi, &size);
    MPI_Gather(&verdict, sizeof verdict, MPI_BYTE, verdicts, sizeof verdict, MPI_BYTE, 0, mpi);
    if (rank == 0)
        print_verdicts(verdicts, size, name);
    verdict.outcome = PASSED;
}
