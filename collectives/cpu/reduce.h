/* The CPU executor's arithmetic: combines several buffers into several others, in one pass. */
#ifndef COLLECTIVES_CPU_REDUCE_H
#define COLLECTIVES_CPU_REDUCE_H

#include <stdbool.h>

#include "collectives/cpu/reduce_args.h"
#include "collectives/plan/call.h"

/* Uses the best instruction set that the CPU has. On x86-64 and AArch64 the caller's rounding mode,
 * flush-to-zero mode and floating-point traps have no effect. */
void reduce_run(const struct reduce_args *args);

/* The same with the call's type, or with its function, which runs in the thread's own modes. */
void reduce_for_call(const struct call *call, struct reduce_args *args);

/* Runs other arithmetic under the same rule. */
void reduce_in_default_modes(void (*run)(const void *), const void *argument);

/* Copies data of the call, but not the padding of reduced pairs. */
void reduce_copy_result(const struct call *call, void *to, const void *from, size_t bytes);

/* For tests, which cover every instruction set. From worst to best. */
enum reduce_isa { REDUCE_PORTABLE, REDUCE_AVX2, REDUCE_AVX512, REDUCE_ISA_COUNT };

bool reduce_isa_supported(enum reduce_isa isa);
void reduce_run_on(enum reduce_isa isa, const struct reduce_args *args);

#endif
