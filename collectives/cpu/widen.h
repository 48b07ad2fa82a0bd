/* Conversions between float32 and the types that widen to it, and the moves of a transformed plan
 * that need them. */
#ifndef COLLECTIVES_CPU_WIDEN_H
#define COLLECTIVES_CPU_WIDEN_H

#include "collectives/cpu/reduce_args.h"

void widen_elements(chorale_type type, const char *from, size_t count, float *to);

/* To fp16, bf16 or float32. */
void narrow_elements(chorale_type type, const float *from, size_t count, char *to);

/* Sums sources of `args->type` into sinks of float32, whose size `args` gives. The sink that is
 * `adding_sink`, if any, has the result added to it. */
void sum_to_float32(const struct reduce_args *args, const char *adding_sink);

#endif
