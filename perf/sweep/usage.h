/* The operating-system resources that this process uses, as /proc gives them. */
#ifndef PERF_SWEEP_USAGE_H
#define PERF_SWEEP_USAGE_H

#include <stdint.h>

struct usage {
    int64_t threads, descriptors, resident_bytes;
};

/* First returns free heap memory to the system, so that only memory in use counts as resident. A
 * failure ends the job. */
struct usage usage_read(void);

#endif
