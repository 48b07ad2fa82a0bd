#include "test/harness/supervisor.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/harness/clock.h"

#define CLEAN_UP_S 20
#define STDERR_BYTES (64 * KIB)
#define SHOWN_BYTES 3000

static struct child {
    pid_t pid; /* 0 once it is reaped */
    int stderr_fd, status;
    bool may_end;
} children[MAX_TRIAL_RANKS];

static int child_count, notifications;
static double start_s;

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

static void print_stderr(int rank)
{
    char *text = stderr_of(rank), *rest;
    if (!trial.verbose && strlen(text) > SHOWN_BYTES)
        text += strlen(text) - SHOWN_BYTES;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        printf("    %d| %s\n", rank, line);
}

static enum outcome print_result(void)
{
    char hint[32];
    snprintf(hint, sizeof hint, " (seed %llu)", (unsigned long long)trial.seed);
    enum outcome outcome = results_print(trial.name, &trial.shared->result, 1, hint);
    for (int rank = 0; rank < child_count; rank++) {
        if (*trial.shared->ranks[rank].note)
            printf("# rank %d: %s\n", rank, trial.shared->ranks[rank].note);
        if (outcome == FAILED || trial.verbose)
            print_stderr(rank);
    }
    if (trial.verbose)
        printf("# %s took %.1f s\n", trial.name, now_s() - start_s);
    fflush(stdout);
    return outcome;
}

/* Kills and reaps the ranks that are left, prints the result, and exits with its outcome. */
static _Noreturn void conclude(void)
{
    struct shared_state *shared = trial.shared;
    /* A rank may be in the middle of writing the result. */
    for (double since_s = now_s(); shared->has_writer && !shared->is_done && now_s() < since_s + 1;)
        poll_pause(since_s);
    bool had_writer = atomic_exchange(&shared->has_writer, true);
    for (int rank = 0; rank < child_count; rank++)
        if (children[rank].pid)
            kill(children[rank].pid, SIGKILL);
    for (int rank = 0; rank < child_count; rank++)
        if (children[rank].pid)
            waitpid(children[rank].pid, NULL, 0);
    if (had_writer && !shared->is_done)
        shared->result.outcome = FAILED;
    _exit((int)print_result());
}

/* Runs in any process of the trial. The first failure or skip counts: later ones follow from it. */
static void end_trial(enum outcome outcome, const char *reason)
{
    struct shared_state *shared = trial.shared;
    if (!atomic_exchange(&shared->has_writer, true)) {
        shared->result.outcome = outcome;
        shared->result.rank = trial.rank;
        snprintf(shared->result.reason, sizeof shared->result.reason, "%s", reason);
        shared->is_done = true;
    }
    if (getpid() == trial.supervisor)
        conclude();
    _exit(EXIT_FAILURE);
}

static void fail_trial(const char *reason)
{
    end_trial(FAILED, reason);
}

static void reap(int rank)
{
    struct child *child = &children[rank];
    if (!child->pid || waitpid(child->pid, &child->status, WNOHANG) != child->pid)
        return;
    child->pid = 0;
    if (!child->may_end && WIFSIGNALED(child->status))
        die("rank %d ended with signal %d", rank, WTERMSIG(child->status));
    if (!child->may_end && child->status != 0)
        die("rank %d ended with status %d", rank, WEXITSTATUS(child->status));
    trial.shared->ranks[rank].is_gone = true;
}

static void watch(void)
{
    for (int rank = 0; rank < child_count; rank++)
        reap(rank);
    if (trial.shared->is_done)
        conclude();
    if (now_s() > start_s + trial.limit_s)
        die("still running after %d s", trial.limit_s);
}

static void pause_and_watch(double since_s)
{
    poll_pause(since_s);
    watch();
}

void supervisor_sleep(double seconds)
{
    for (double end_s = now_s() + seconds, left_s; (left_s = end_s - now_s()) > 0; watch())
        sleep_s(left_s < 0.02 ? left_s : 0.02);
}

void supervisor_await_ranks_except(int absent)
{
    notifications++;
    double since_s = now_s();
    for (int rank = 0; rank < trial.size; rank++)
        while (rank != absent && children[rank].pid &&
               trial.shared->ranks[rank].notifications < notifications)
            pause_and_watch(since_s);
}

void supervisor_await_ranks(void)
{
    supervisor_await_ranks_except(-1);
}

void supervisor_notify(void)
{
    trial.shared->notifications++;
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

void supervisor_await_blocked(unsigned ranks, double quiet_s)
{
    const double step_s = 0.01;
    for (int quiet = 0; quiet * step_s < quiet_s; quiet++) {
        supervisor_sleep(step_s);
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
        pause_and_watch(since_s);
    return children[rank].status;
}

void supervisor_kill(unsigned ranks)
{
    trial.shared->fault_s = now_s();
    trial.shared->killed |= ranks;
    for (int rank = 0; rank < trial.size; rank++) {
        if (ranks & RANK(rank)) {
            supervisor_allow_end(rank);
            send_signal(rank, SIGKILL);
        }
    }
    for (int rank = 0; rank < trial.size; rank++)
        if (ranks & RANK(rank) && supervisor_await_end(rank) != SIGKILL)
            die("rank %d ended before the kill", rank);
}

void supervisor_stop(int rank)
{
    trial.shared->fault_s = now_s();
    send_signal(rank, SIGSTOP);
    for (double since_s = now_s(); children[rank].pid && state_of(rank) != 'T';)
        pause_and_watch(since_s);
}

void supervisor_wake(int rank)
{
    send_signal(rank, SIGCONT);
}

static void start_rank(int rank)
{
    int fd = children[rank].stderr_fd = memfd_create("stderr", MFD_CLOEXEC);
    if (fd < 0 || fcntl(fd, F_SETFL, O_APPEND) != 0)
        die("making a file for stderr: %m");
    pid_t pid = fork_bound();
    if (pid == 0) {
        dup2(fd, STDOUT_FILENO); /* where UCX logs */
        dup2(fd, STDERR_FILENO);
        trial.rank = rank;
        trial.run_rank();
        exit(EXIT_SUCCESS);
    }
    children[child_count++].pid = pid;
}

void supervisor_run(void)
{
    trial.rank = NO_RANK;
    trial.supervisor = getpid();
    trial.shared = allocate_shared(sizeof *trial.shared);
    set_check_handler((struct check_handler){&trial.shared->result.checks, end_trial, fail_trial});
    start_s = now_s();
    alarm((unsigned)trial.limit_s + CLEAN_UP_S);

    if (trial.prepare)
        trial.prepare();
    for (int rank = 0; rank < trial.size; rank++)
        start_rank(rank);
    if (trial.supervise)
        WITH_COUNTING(true, trial.supervise());
    for (int rank = 0; rank < trial.size; rank++)
        supervisor_await_end(rank);
    conclude();
}
