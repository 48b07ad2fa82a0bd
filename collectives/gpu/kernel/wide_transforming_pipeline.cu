/* transforming_pipeline.cu for the nodes of wide_pipeline.cu. */
#define PIPELINE_FAN MAX_GPU_RANKS
#define PIPELINE_TRANSFORMS true
#define PIPELINE_KERNEL chorale_wide_transforming_pipeline

#include "collectives/gpu/kernel/pipeline.cu"
