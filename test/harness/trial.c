#include "test/harness/trial.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "test/harness/clock.h"

struct trial trial;

void *allocate_shared(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        die("mapping shared memory: %m");
    return memory;
}

pid_t fork_bound(void)
{
    pid_t parent = getpid();
    fflush(stdout);
    pid_t child = fork();
    if (child < 0)
        die("forking: %m");
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent))
        _exit(EXIT_FAILURE);
    return child;
}

void rank_barrier(void)
{
    struct rank_state *ranks = trial.shared->ranks;
    int barrier = ++ranks[trial.rank].barriers;
    double start_s = now_s();
    for (int rank = 0; rank < trial.size; rank++)
        while (ranks[rank].barriers < barrier && !ranks[rank].is_gone)
            poll_pause(start_s);
}

bool rank_any(bool yes)
{
    struct rank_state *ranks = trial.shared->ranks;
    ranks[trial.rank].vote = yes;
    rank_barrier();
    for (int rank = 0; rank < trial.size; rank++)
        yes |= ranks[rank].vote && !ranks[rank].is_gone;
    rank_barrier();
    return yes;
}

void rank_notify(void)
{
    trial.shared->ranks[trial.rank].notifications++;
}

void rank_await_supervisor(void)
{
    static int seen;
    seen++;
    for (double start_s = now_s(); trial.shared->notifications < seen;)
        poll_pause(start_s);
}

void rank_await_kill(void)
{
    for (;;)
        pause();
}

void rank_await_gone(unsigned ranks)
{
    double start_s = now_s();
    for (int rank = 0; rank < trial.size; rank++)
        while (ranks & RANK(rank) && !trial.shared->ranks[rank].is_gone)
            poll_pause(start_s);
}
