/* All that differs between CPU and GPU ranks, as an application sees it. */
#ifndef TEST_HARNESS_DEVICE_H
#define TEST_HARNESS_DEVICE_H

#include <chorale.h>
#include <stdbool.h>

#define STREAMS 4

struct device {
    int ordinal;                     /* for chorale_config; set by open */
    chorale_mem_kind memory_kind;    /* the one that is ready for zero-copy */
    chorale_stream streams[STREAMS]; /* set by open; the last is NULL, as are all of a CPU's */

    /* Returns NULL, or the reason why the device cannot be used. */
    const char *(*open)(int rank);
    size_t (*free_bytes)(void);

    /* An access past the end faults, or is seen by compute-sanitizer. */
    void *(*allocate)(size_t bytes);
    void (*release)(void *memory, size_t bytes);

    /* copy is ordered on the stream. copy_now returns when it is done; like allocate and release,
     * it can wait behind a kernel, so no call may be in progress or hold a stream. */
    void (*copy)(void *to, const void *from, size_t bytes, chorale_stream stream);
    void (*copy_now)(void *to, const void *from, size_t bytes);

    bool (*streams_are_idle)(void);
};

extern struct device cpu_device, gpu_device;

#endif
