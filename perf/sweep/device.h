/* Where this rank's buffers live and its calls run: the host, or a GPU with one stream. */
#ifndef PERF_SWEEP_DEVICE_H
#define PERF_SWEEP_DEVICE_H

#include <chorale.h>
#include <stdbool.h>

#define DEVICE_ANY_GPU (-3) /* beside CHORALE_DEVICE_AUTO and CHORALE_DEVICE_HOST */
#define DEVICE_NAME_BYTES 128

typedef struct CUgraphExec_st *device_graph;

/* Allocations return NULL if there is no room. Any other failure ends the job. */
extern struct device {
    int ordinal; /* or CHORALE_DEVICE_HOST */
    int arch;    /* 90 for sm_90 */
    char name[DEVICE_NAME_BYTES];
    chorale_stream stream;

    void *(*allocate)(size_t bytes);
    void (*release)(void *memory);
    void *(*allocate_pinned)(size_t bytes);
    void (*release_pinned)(void *memory);

    /* In stream order. Either side of a copy may be pinned memory. */
    void (*copy)(void *to, const void *from, size_t bytes);
    void (*set)(void *to, int byte, size_t bytes);

    bool (*is_idle)(void);
    /* Never while a collective is queued: a failed one would hold the stream. */
    void (*sync)(void);

    /* NULL on the host. */
    void (*capture_begin)(void);
    device_graph (*capture_end)(void);
    void (*replay)(device_graph graph);
    void (*release_graph)(device_graph graph);
} device;

/* Collective. Takes a CUDA ordinal, or one of the three constants above. */
void device_open(int wanted);

static inline bool device_is_gpu(void)
{
    return device.ordinal != CHORALE_DEVICE_HOST;
}

#endif
