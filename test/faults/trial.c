#include "test/faults/trial.h"

#include <ctype.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "test/faults/rank.h"
#include "test/faults/supervisor.h"

struct trial trial;

static void record(enum outcome outcome, const char *format, va_list arguments)
{
    struct board *board = trial.board;
    if (!board) {
        vfprintf(stderr, format, arguments);
        fputc('\n', stderr);
        exit(2);
    }
    if (atomic_exchange(&board->is_claimed, true))
        return;
    int used = 0;
    if (outcome == FAILED && getpid() != trial.supervisor)
        used = snprintf(board->reason, sizeof board->reason, "on rank %d, ", self.rank);
    vsnprintf(board->reason + used, sizeof board->reason - used, format, arguments);
    for (char *at = strchr(board->reason, '\n'); at; at = strchr(at, '\n'))
        *at = ' ';
    board->outcome = outcome;
    board->is_decided = true;
}

static _Noreturn void leave(void)
{
    if (getpid() == trial.supervisor)
        supervisor_conclude();
    _exit(EXIT_FAILURE);
}

bool expect(bool holds, const char *format, ...)
{
    if (holds)
        return true;
    va_list arguments;
    va_start(arguments, format);
    record(FAILED, format, arguments);
    va_end(arguments);
    leave();
}

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    record(FAILED, format, arguments);
    va_end(arguments);
    leave();
}

void skip(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    record(SKIPPED, format, arguments);
    va_end(arguments);
    leave();
}

bool expect_status(chorale_status got, chorale_status wanted, const char *what)
{
    return expect(got == wanted, "%s gave %s, not %s: %s", what, chorale_status_name(got),
                  chorale_status_name(wanted), got == CHORALE_OK ? "" : chorale_last_error());
}

void expect_within(double start_s, double limit_s, const char *what)
{
    double took_s = now_s() - start_s;
    expect(took_s <= limit_s, "%s took %.1f s, and may take %.1f s", what, took_s, limit_s);
}

bool text_mentions(const char *text, const char *format, ...)
{
    char words[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    for (const char *at = strstr(text, words); at; at = strstr(at + 1, words))
        if (!isdigit((unsigned char)at[strlen(words)]))
            return true;
    return false;
}

bool text_names_one_of(const char *text, unsigned ranks)
{
    for (int rank = 0; rank < MOST_RANKS; rank++)
        if (ranks & RANK(rank) && text_mentions(text, "rank %d", rank))
            return true;
    return false;
}

void *allocate_shared(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    expect(memory != MAP_FAILED, "mapping shared memory: %m");
    return memory;
}

pid_t fork_bound(void)
{
    pid_t parent = getpid();
    fflush(stdout);
    pid_t child = fork();
    expect(child >= 0, "forking: %m");
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent))
        _exit(EXIT_FAILURE);
    return child;
}

int node_of(int rank)
{
    return trial.layout->far ? 2 * rank / trial.size : 0;
}

int first_victim(void)
{
    return __builtin_ctz(trial.test->victims);
}
