/* The MPI job: who this process is, how processes agree, and how the job ends early. */
#ifndef PERF_SWEEP_JOB_H
#define PERF_SWEEP_JOB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lib/base.h"

#define EXIT_REFUSED 2 /* nothing was measured */

#define MAX_LOCAL_RANKS 64
#define ERROR_BYTES 512

/* The values of -a. */
enum average { AVERAGE_RANK_0, AVERAGE_MEAN, AVERAGE_MIN, AVERAGE_MAX };

extern struct job {
    int process, processes;     /* the MPI rank and size */
    int node_process;           /* the MPI rank within this host */
    int locals, size;           /* the ranks in each process, and in all */
    void (*before_abort)(void); /* job_die() calls it, unless it is NULL */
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

/* As calloc(), but ends the job if there is no memory. */
void *job_calloc(size_t count, size_t bytes);

/* Appends to a message of ERROR_BYTES. Returns false, for a parser to return in turn. */
bool error_append(char *message, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The rest are collective. */

/* Unless `ok` holds everywhere, the first rank where it fails prints the message, and all exit. */
void job_require(bool ok, const char *format, ...) __attribute__((format(printf, 2, 3)));

void job_barrier(void);
bool job_all(bool condition);
int64_t job_sum(int64_t value);
double job_average(double value, enum average how);

/* Returns the first process that has the lowest value. */
int job_argmin(int value);

void job_broadcast(void *record, size_t bytes, int from);

/* Returns all processes' records on process 0, which must free them, and NULL on the others. */
void *job_gather(const void *record, size_t bytes);

/* As job_gather(), but every process gets the records. */
void *job_gather_all(const void *record, size_t bytes);

#endif
