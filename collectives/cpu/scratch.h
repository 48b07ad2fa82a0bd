/* Host memory that one call after another uses. */
#ifndef COLLECTIVES_CPU_SCRATCH_H
#define COLLECTIVES_CPU_SCRATCH_H

#include <stdbool.h>
#include <stdlib.h>

/* Starts zeroed. Free `base` at the end. */
struct cpu_scratch {
    char *base;
    size_t bytes;
};

/* Returns false if there is no memory. Growing loses the contents. */
static inline bool cpu_scratch_reserve(struct cpu_scratch *scratch, size_t bytes)
{
    if (bytes > scratch->bytes) {
        free(scratch->base);
        scratch->base = malloc(bytes);
        scratch->bytes = scratch->base ? bytes : 0;
    }
    return bytes <= scratch->bytes;
}

#endif
