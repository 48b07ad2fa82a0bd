/* float32_pipeline.cu for the nodes of wide_pipeline.cu. */
#define PIPELINE_FAN MAX_GPU_RANKS
#define PIPELINE_TRANSFORM to_float32
#define PIPELINE_KERNEL chorale_wide_float32_pipeline

#include "collectives/gpu/kernel/pipeline.cu"
