/* row_pipeline.cu for the nodes of wide_pipeline.cu. */
#define PIPELINE_FAN MAX_GPU_RANKS
#define PIPELINE_TRANSFORM rows
#define PIPELINE_KERNEL chorale_wide_row_pipeline

#include "collectives/gpu/kernel/pipeline.cu"
