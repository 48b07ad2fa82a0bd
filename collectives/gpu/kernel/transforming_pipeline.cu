/* The pipeline kernel for calls with a transform, which has none of the other reductions. */
#define PIPELINE_TRANSFORMS true
#define PIPELINE_KERNEL chorale_transforming_pipeline

#include "collectives/gpu/kernel/pipeline.cu"
