#include "test/harness/pool.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/harness/supervisor.h"

static struct job {
    pid_t supervisor;
    struct trial trial;
    enum outcome *outcome;
} running_jobs[MAX_JOBS];

static int job_count, failures;
static uint64_t failed_seeds[MAX_JOBS];

/* The supervisor is not reaped yet, so its group's number cannot have gone to another. */
static void finish(struct job *job, const siginfo_t *end)
{
    kill(-job->supervisor, SIGKILL);
    while (waitpid(-job->supervisor, NULL, 0) > 0)
        continue;
    enum outcome outcome = (enum outcome)end->si_status;
    if (end->si_code != CLD_EXITED || end->si_status > FAILED) {
        struct result result = {FAILED, .rank = NO_RANK};
        snprintf(result.reason, sizeof result.reason,
                 "its supervisor ended with signal or status %d (seed %llu)", end->si_status,
                 (unsigned long long)job->trial.seed);
        outcome = results_print(job->trial.name, &result, 1, "");
    }
    if (outcome == FAILED && failures < MAX_JOBS)
        failed_seeds[failures] = job->trial.seed;
    failures += outcome == FAILED;
    if (job->outcome)
        *job->outcome = outcome;
    *job = running_jobs[--job_count];
}

int pool_drain(int running)
{
    while (job_count > running) {
        siginfo_t end;
        if (waitid(P_ALL, 0, &end, WEXITED | WNOWAIT) != 0)
            die("waiting for a supervisor: %m");
        int i = 0;
        while (i < job_count && running_jobs[i].supervisor != end.si_pid)
            i++;
        if (i < job_count)
            finish(&running_jobs[i], &end);
        else
            waitpid(end.si_pid, NULL, 0);
    }
    return failures;
}

void pool_start(const struct trial *next, int jobs, enum outcome *outcome)
{
    pool_drain(jobs - 1);
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* for the children of ranks that are killed */
    pid_t pid = fork_bound();
    if (pid == 0) {
        setpgid(0, 0);
        signal(SIGTTOU, SIG_IGN); /* it prints from outside the terminal's foreground group */
        trial = *next;
        supervisor_run();
    }
    setpgid(pid, pid);
    running_jobs[job_count] = (struct job){.supervisor = pid, .trial = *next};
    running_jobs[job_count++].outcome = outcome;
}

void pool_print_failed_seeds(void)
{
    for (int i = 0; i < failures && i < MAX_JOBS; i++)
        printf("seed %llu failed\n", (unsigned long long)failed_seeds[i]);
}
