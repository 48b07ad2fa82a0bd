/* A contender is an implementation that gets timed: Chorale, or a peer that --vs names. A failure
 * in one ends the job. */
#ifndef PERF_SWEEP_CONTENDER_H
#define PERF_SWEEP_CONTENDER_H

#include "perf/sweep/buffers.h"
#include "perf/sweep/options.h"

#define DESCRIPTION_BYTES 512

struct contender {
    const char *name;
    const char *description; /* for a contender that has no `open` */
    bool can_be_captured;    /* in a CUDA graph */
    bool has_start_up;       /* `open` makes a communicator, and does little else */

    /* Collective. `buffers` is indexed by local rank. Writes one line on what will be timed. */
    void (*open)(const struct options *options, const struct buffers *buffers,
                 char description[DESCRIPTION_BYTES]);
    void (*call)(const struct call *call);

    /* The rest may be NULL. With -R, the last contender that has `allocate` supplies
     * the buffers. */
    void *(*allocate)(const struct options *options, int local, size_t bytes);
    void (*release)(void *memory);
    void (*load)(const struct options *options); /* collective; before start-up is timed */
    void (*vary)(struct call *call); /* may add an element to each part, or shift by one */
    void (*begin_group)(void);
    void (*end_group)(void);
    bool (*lacks)(const struct call *call);
    bool (*is_unchecked)(const struct call *call); /* its output may differ from the pattern's */
    double (*predict)(const struct call *call);    /* its seconds, in place of making it */
    void (*poll)(int local);                       /* checks whether queued calls have failed */
    void (*abort)(void);                           /* ends kernels that wait for other ranks */
    void (*close)(void);
};

extern const struct contender contender_chorale, contender_nccl, contender_nccl_eager,
    contender_mpi, contender_copy, contender_put, contender_launch;

/* Chorale again, on the same communicators, but called in another way. */
extern const struct contender contender_odd, contender_shifted, contender_eager, contender_model;

bool contender_is_never_checked(const struct call *call);

/* Makes job_die() abort the options' contenders first. */
void contenders_abort_on_failure(const struct options *options);

/* Writes the MPI's name and version, and then `detail`. */
void contender_mpi_describe(const char *detail, char description[DESCRIPTION_BYTES]);

size_t contender_chorale_gpu_bytes(int local);

/* Lists, with commas, the transports over which Chorale reaches the other ranks. */
void contender_chorale_transports(int local, char *list, size_t list_bytes);

#endif
