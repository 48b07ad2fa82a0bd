/* The pipeline kernel for nodes of more than MAX_FAN ranks, where each thread of a dispatcher has
 * several sources and sinks. */
#define PIPELINE_FAN MAX_GPU_RANKS
#define PIPELINE_KERNEL chorale_wide_pipeline

#include "collectives/gpu/kernel/pipeline.cu"
