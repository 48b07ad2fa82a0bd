/* The CPU executor's arithmetic: combines several buffers into several others, in one pass. */
#ifndef COLLECTIVES_CPU_REDUCE_H
#define COLLECTIVES_CPU_REDUCE_H

#include <chorale.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define REDUCE_MOST_SOURCES 256

/* Each element is widened, scaled, combined over the sources in order, divided, narrowed once and
 * stored to every sink. fp8, fp16 and bf16 widen to fp32. Integers wrap at their own width, and
 * their division truncates.
 *
 * Buffers need only be aligned to their element. A sink may equal a source, but must not overlap
 * one otherwise. */
struct fold {
    chorale_type type;
    chorale_op op;    /* CHORALE_AVG combines as CHORALE_SUM does */
    uint32_t divisor; /* 0: none */
    const char *const *sources;
    const uint64_t *scales; /* for OP_PREMUL_SUM: the bits of an element, for each source */
    uint32_t source_count;  /* from 1 to REDUCE_MOST_SOURCES */
    char *const *sinks;
    uint32_t sink_count;
    size_t bytes; /* of each buffer */
};

/* Uses the best instruction set that the CPU has. On x86-64 and AArch64 the caller's rounding mode,
 * flush-to-zero mode and floating-point traps have no effect. */
void reduce_run(const struct fold *fold);

/* For tests, which cover every instruction set. From worst to best. */
enum reduce_isa { REDUCE_PORTABLE, REDUCE_AVX2, REDUCE_AVX512, REDUCE_ISA_COUNT };

bool reduce_isa_supported(enum reduce_isa isa);
void reduce_run_on(enum reduce_isa isa, const struct fold *fold);

#endif
