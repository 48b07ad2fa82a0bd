#include "test/faults/supervisor.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/faults/rank.h"

#define CPU_LIMIT_S 25
#define GPU_LIMIT_S 45
#define CLEAN_UP_S 20
#define STDERR_BYTES (64 * KIB)
#define SHOWN_BYTES 3000

static struct child {
    pid_t pid; /* 0 once it is reaped */
    int stderr_fd, status;
    bool may_end;
} children[MOST_RANKS];

static int child_count, cues;
static double start_s, limit_s;

char *stderr_of(int rank)
{
    static char text[STDERR_BYTES];
    struct stat file = {0};
    fstat(children[rank].stderr_fd, &file);
    off_t excess = file.st_size - (off_t)(sizeof text - 1);
    ssize_t bytes = pread(children[rank].stderr_fd, text, sizeof text - 1, excess > 0 ? excess : 0);
    text[bytes > 0 ? bytes : 0] = '\0';
    return text;
}

void trial_name(const struct trial *which, char *name, size_t capacity)
{
    char run[16] = "";
    if (which->test->extra_runs)
        snprintf(run, sizeof run, "/%d", which->run);
    snprintf(name, capacity, "faults/%s/%s/%s%s", which->gpu ? "gpu" : "cpu", which->layout->name,
             which->test->name, run);
}

static void print_stderr(int rank)
{
    char *text = stderr_of(rank), *rest;
    if (!trial.verbose && strlen(text) > SHOWN_BYTES)
        text += strlen(text) - SHOWN_BYTES;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        printf("    %d| %s\n", rank, line);
}

static void print_result(enum outcome outcome)
{
    char name[256];
    trial_name(&trial, name, sizeof name);
    if (outcome == PASSED)
        printf("PASS %s\n", name);
    else if (outcome == SKIPPED)
        printf("SKIP %s: %s\n", name, trial.board->reason);
    else
        printf("FAIL %s: %s (seed %llu)\n", name, trial.board->reason,
               (unsigned long long)trial.seed);
    for (int rank = 0; rank < child_count; rank++) {
        if (*trial.board->seats[rank].note)
            printf("# rank %d: %s\n", rank, trial.board->seats[rank].note);
        if (outcome == FAILED || trial.verbose)
            print_stderr(rank);
    }
    if (trial.verbose)
        printf("# %s took %.1f s\n", name, now_s() - start_s);
    fflush(stdout);
}

void supervisor_conclude(void)
{
    struct board *board = trial.board;
    /* A rank may be in the middle of writing its finding. */
    for (double since_s = now_s();
         board->is_claimed && !board->is_decided && now_s() < since_s + 1;)
        nap(since_s);
    bool has_finding = atomic_exchange(&board->is_claimed, true);
    for (int rank = 0; rank < child_count; rank++)
        if (children[rank].pid)
            kill(children[rank].pid, SIGKILL);
    for (int rank = 0; rank < child_count; rank++)
        if (children[rank].pid)
            waitpid(children[rank].pid, NULL, 0);
    enum outcome outcome = has_finding && !board->is_decided ? FAILED : board->outcome;
    print_result(outcome);
    _exit((int)outcome);
}

static void reap(int rank)
{
    struct child *child = &children[rank];
    if (!child->pid || waitpid(child->pid, &child->status, WNOHANG) != child->pid)
        return;
    child->pid = 0;
    if (!child->may_end && WIFSIGNALED(child->status))
        die("rank %d ended with signal %d", rank, WTERMSIG(child->status));
    expect(child->may_end || child->status == 0, "rank %d ended with status %d", rank,
           WEXITSTATUS(child->status));
    trial.board->seats[rank].is_gone = true;
}

static void watch(void)
{
    for (int rank = 0; rank < child_count; rank++)
        reap(rank);
    if (trial.board->is_decided)
        supervisor_conclude();
    expect(now_s() < start_s + limit_s, "still running after %.0f s", limit_s);
}

static void watch_and_nap(double since_s)
{
    nap(since_s);
    watch();
}

void supervisor_sleep(double seconds)
{
    for (double end_s = now_s() + seconds, left_s; (left_s = end_s - now_s()) > 0; watch())
        sleep_s(left_s < 0.02 ? left_s : 0.02);
}

void supervisor_await_cue_of_all_but(int absent)
{
    cues++;
    double since_s = now_s();
    for (int rank = 0; rank < trial.size; rank++)
        while (rank != absent && children[rank].pid && trial.board->seats[rank].cues < cues)
            watch_and_nap(since_s);
}

void supervisor_await_cue(void)
{
    supervisor_await_cue_of_all_but(-1);
}

void supervisor_signal(void)
{
    trial.board->signals++;
}

/* The letter of the main thread's state, as ps shows it. */
static char state_of(int rank)
{
    char path[64], state = '?';
    snprintf(path, sizeof path, "/proc/%d/stat", (int)children[rank].pid);
    FILE *file = fopen(path, "r");
    if (!file)
        return state;
    if (fscanf(file, "%*d (%*[^)]) %c", &state) != 1)
        state = '?';
    fclose(file);
    return state;
}

void supervisor_await_blocked(unsigned ranks)
{
    /* A GPU rank also sleeps while the driver serves other processes. */
    for (int quiet = 0; quiet < (trial.gpu ? 50 : 15); quiet++) {
        supervisor_sleep(0.01);
        for (int rank = 0; rank < trial.size; rank++)
            if (ranks & RANK(rank) && state_of(rank) != 'S')
                quiet = 0;
    }
}

static void send_signal(int rank, int number)
{
    if (children[rank].pid)
        kill(children[rank].pid, number);
}

void supervisor_allow_end(int rank)
{
    children[rank].may_end = true;
}

int supervisor_await_end(int rank)
{
    for (double since_s = now_s(); children[rank].pid;)
        watch_and_nap(since_s);
    return children[rank].status;
}

void supervisor_kill(unsigned ranks)
{
    trial.board->fault_s = now_s();
    trial.board->killed |= ranks;
    for (int rank = 0; rank < trial.size; rank++) {
        if (ranks & RANK(rank)) {
            supervisor_allow_end(rank);
            send_signal(rank, SIGKILL);
        }
    }
    for (int rank = 0; rank < trial.size; rank++)
        if (ranks & RANK(rank))
            expect(supervisor_await_end(rank) == SIGKILL, "rank %d ended before the kill", rank);
}

void supervisor_stop(int rank)
{
    trial.board->fault_s = now_s();
    send_signal(rank, SIGSTOP);
    for (double since_s = now_s(); children[rank].pid && state_of(rank) != 'T';)
        watch_and_nap(since_s);
}

void supervisor_wake(int rank)
{
    send_signal(rank, SIGCONT);
}

void kill_victims_on_cue(void)
{
    uint64_t random = trial.seed;
    supervisor_await_cue();
    supervisor_sleep(random_below(&random, 30000) * 1e-6);
    supervisor_kill(trial.test->victims);
}

void stop_rank_1_for_a_cue(void)
{
    supervisor_await_cue();
    supervisor_stop(1);
    supervisor_signal();
    supervisor_await_cue_of_all_but(1);
    supervisor_wake(1);
}

static void start_rank(int rank)
{
    int fd = children[rank].stderr_fd = memfd_create("stderr", MFD_CLOEXEC);
    expect(fd >= 0 && fcntl(fd, F_SETFL, O_APPEND) == 0, "making a file for stderr: %m");
    pid_t pid = fork_bound();
    if (pid == 0) {
        dup2(fd, STDOUT_FILENO); /* where UCX logs */
        dup2(fd, STDERR_FILENO);
        rank_main(rank);
    }
    children[child_count++].pid = pid;
}

void supervisor_run(void)
{
    const struct fault_case *test = trial.test;
    trial.size = trial.gpu ? test->gpu.ranks : test->cpu.ranks;
    trial.supervisor = getpid();
    trial.board = allocate_shared(sizeof *trial.board);
    start_s = now_s();
    limit_s = (trial.gpu ? GPU_LIMIT_S : CPU_LIMIT_S) + test->extra_s;
    alarm((unsigned)limit_s + CLEAN_UP_S);

    if (test->prepare)
        test->prepare();
    for (int rank = 0; rank < trial.size; rank++)
        start_rank(rank);
    if (test->supervise)
        test->supervise();
    for (int rank = 0; rank < trial.size; rank++)
        supervisor_await_end(rank);
    supervisor_conclude();
}
