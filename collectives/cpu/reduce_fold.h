/* Reductions by a function of two arrays: a program's own, or the built-in ones that have no vector
 * kernels. */
#ifndef COLLECTIVES_CPU_REDUCE_FOLD_H
#define COLLECTIVES_CPU_REDUCE_FOLD_H

#include "collectives/cpu/reduce_args.h"
#include "collectives/plan/call.h"

/* The buffers may have any alignment. It neither scales nor divides. */
void reduce_fold(const struct reduce_args *args, struct op_function function, size_t element_bytes);

void reduce_fold_elementwise(const struct reduce_args *args, copy_function *copy_out);

#endif
