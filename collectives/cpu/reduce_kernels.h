/* The table of reduction kernels that each instruction set provides to reduce.c. */
#ifndef COLLECTIVES_CPU_REDUCE_KERNELS_H
#define COLLECTIVES_CPU_REDUCE_KERNELS_H

#include "collectives/cpu/reduce_args.h"
#include "lib/names.h"

struct reduce_kernels {
    void (*run[TYPE_COUNT][OP_PREMUL_SUM + 1])(const struct reduce_args *args);
    copy_function *copy_pairs; /* but not their padding */
};

extern const struct reduce_kernels reduce_portable_kernels;
#ifdef __x86_64__
extern const struct reduce_kernels reduce_avx2_kernels;
extern const struct reduce_kernels reduce_avx512_kernels;
#endif

#endif
