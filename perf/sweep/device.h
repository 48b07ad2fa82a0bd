/* One interface to memory, copies and streams on the host and on GPUs. */
#ifndef PERF_SWEEP_DEVICE_H
#define PERF_SWEEP_DEVICE_H

#include <chorale.h>
#include <stdbool.h>

#include "perf/sweep/job.h"

#define DEVICE_NAME_BYTES 128

typedef struct CUgraphExec_st *device_graph;

/* A rank of this process: its device and its stream. */
struct local_rank {
    int ordinal; /* or CHORALE_DEVICE_HOST */
    int arch;    /* 90 for sm_90 */
    char name[DEVICE_NAME_BYTES];
    chorale_stream stream;
};

extern struct local_rank local_ranks[MAX_LOCAL_RANKS];

/* Operations on the device and stream of the local rank that the calling thread has last selected.
 * Allocations return NULL if there is no room. Any other failure ends the job. */
extern struct device {
    void (*select)(int local);

    void *(*allocate)(size_t bytes);
    void (*release)(void *memory);
    void *(*allocate_pinned)(size_t bytes);
    void (*release_pinned)(void *memory);

    /* In stream order. Either side of a copy may be any kind of memory. */
    void (*copy)(void *to, const void *from, size_t bytes);
    void (*set)(void *to, int byte, size_t bytes);

    bool (*is_idle)(void);
    /* Not for a stream with a queued collective, which blocks the stream if it fails. */
    void (*sync)(void);

    /* NULL on the host. */
    void (*capture_begin)(void);
    device_graph (*capture_end)(void);
    void (*replay)(device_graph graph);
    void (*release_graph)(device_graph graph);
    bool (*load_empty_kernel)(void);
    void (*launch_empty_kernel)(void);
} device;

static inline bool device_is_gpu(void)
{
    return local_ranks[0].ordinal != CHORALE_DEVICE_HOST;
}

#endif
