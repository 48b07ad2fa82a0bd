/* The MPI job: who this process is, how processes agree, and how the job ends early. */
#ifndef PERF_SWEEP_JOB_H
#define PERF_SWEEP_JOB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lib/base.h"

#define EXIT_REFUSED 2 /* nothing was measured */

#define MAX_LOCAL_RANKS 64

/* The values of -a. */
enum average { AVERAGE_RANK_0, AVERAGE_MEAN, AVERAGE_MIN, AVERAGE_MAX };

extern struct job {
    int process, processes, node_process;
    int locals, size; /* the ranks in each process, and in all */
    void (*before_death)(void);
} job;

static inline int job_rank(int local)
{
    return job.process * job.locals + local;
}

/* Whether mpirun or the like started this process. Needs no job_start(). */
bool job_has_launcher(void);

/* `any_thread` asks for an MPI that any thread may call. */
void job_start(int *argc, char ***argv, int locals, bool any_thread);
void job_finish(void);

/* Prints the message and ends all ranks, whatever they are doing. */
_Noreturn void job_die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Zeroed memory, or death. */
void *job_calloc(size_t count, size_t bytes);

/* The rest are collective. */

/* Unless `ok` holds everywhere, the first rank where it fails prints the message, and all exit. */
void job_require(bool ok, const char *format, ...) __attribute__((format(printf, 2, 3)));

void job_barrier(void);
bool job_all(bool condition);
int64_t job_sum(int64_t value);
double job_average(double value, enum average how);

/* The process with the least value, and the first of those. */
int job_least(int value);

void job_broadcast(void *record, size_t bytes, int from);

/* The first process gets every one's record in an array that it frees, and the others get NULL. */
void *job_gather(const void *record, size_t bytes);

/* The same, but every process gets them. */
void *job_gather_all(const void *record, size_t bytes);

#endif
