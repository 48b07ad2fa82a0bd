/* Reads the arguments of a norm kernel. It is a file of its own, as the library's names for the
 * collectives are also the tests'. */
#ifndef TEST_KERNELS_NORM_LAUNCH_H
#define TEST_KERNELS_NORM_LAUNCH_H

#include <cuda.h>

/* How much of the sums the stream's latest kernel has to add to the residual, from 0 to 1. */
double norm_share_to_add(CUstream stream);

#endif
