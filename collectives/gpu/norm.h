/* The RMSNorm of an allreduce, and what the allreduce's kernel does for it. Each rank chooses for
 * itself, as its peers see a plain allreduce. */
#ifndef COLLECTIVES_GPU_NORM_H
#define COLLECTIVES_GPU_NORM_H

#include "collectives/gpu/launcher.h"

/* For a call that can add all but one range of its sums to the residual. Returns that, or NULL if
 * it is to store them as usual. */
char *gpu_norm_share_adding(struct launcher *launcher, const struct call *call,
                            struct extent unadded);

/* For a call that can tell its progress. Gives where to, or NULL if no norm runs beside it. */
struct finished_slices *gpu_norm_overlap(struct launcher *launcher, const struct call *call,
                                         uint64_t part_bytes, const struct tiling *tiling);

/* Launches what is left. */
chorale_status gpu_norm_launch(const struct launcher *launcher, const struct call *whole);

#endif
