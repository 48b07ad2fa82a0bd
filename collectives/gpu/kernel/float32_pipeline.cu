/* The pipeline kernel for sums to float32, which has none of the other reductions. */
#define PIPELINE_TRANSFORM to_float32
#define PIPELINE_KERNEL chorale_float32_pipeline

#include "collectives/gpu/kernel/pipeline.cu"
