/* The pipeline kernel for exchanges of rows, whose extents an earlier kernel has written. With no
 * reductions in it, its copy warps spill no registers. */
#define PIPELINE_TRANSFORM rows
#define PIPELINE_KERNEL chorale_row_pipeline

#include "collectives/gpu/kernel/pipeline.cu"
