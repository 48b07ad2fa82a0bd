/* What each instruction set hands to fold.c. */
#ifndef COLLECTIVES_CPU_REDUCE_KERNELS_H
#define COLLECTIVES_CPU_REDUCE_KERNELS_H

#include "collectives/cpu/reduce.h"
#include "lib/names.h"

struct reduce_kernels {
    void (*run[TYPE_COUNT][OP_PREMUL_SUM + 1])(const struct fold *fold);
};

extern const struct reduce_kernels reduce_portable_kernels;
#ifdef __x86_64__
extern const struct reduce_kernels reduce_avx2_kernels;
extern const struct reduce_kernels reduce_avx512_kernels;
#endif

#endif
