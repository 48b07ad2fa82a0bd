/* The arguments of the CPU's reduction kernels. */
#ifndef COLLECTIVES_CPU_REDUCE_ARGS_H
#define COLLECTIVES_CPU_REDUCE_ARGS_H

#include <chorale.h>
#include <stddef.h>
#include <stdint.h>

#define REDUCE_MAX_SOURCES 256

/* Each element is widened, scaled, combined over the sources in order, divided, narrowed once and
 * stored to every sink. fp8, fp16 and bf16 widen to fp32. Integers wrap at their own width, and
 * their division truncates.
 *
 * Buffers need only be aligned to their element. A sink may equal a source, but must not overlap
 * one otherwise. */
struct reduce_args {
    chorale_type type;
    chorale_op op;    /* CHORALE_AVG combines as CHORALE_SUM does */
    uint32_t divisor; /* 0: none */
    const char *const *sources;
    const uint64_t *scales; /* for OP_PREMUL_SUM: the bits of an element, for each source */
    uint32_t source_count;  /* from 1 to REDUCE_MAX_SOURCES */
    char *const *sinks;
    uint32_t sink_count;
    size_t bytes; /* of each buffer */
};

/* As memcpy(). */
typedef void *copy_function(void *to, const void *from, size_t bytes);

#endif
