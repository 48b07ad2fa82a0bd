/* Launches the stages of a compound call on a GPU rank. */
#ifndef COLLECTIVES_GPU_STAGES_H
#define COLLECTIVES_GPU_STAGES_H

#include "collectives/exec/stages.h"
#include "collectives/gpu/launcher.h"

/* Reserves the call's scratch memory, and gives its stages. An executor that `transforms` can run
 * the calls that have a transform. */
chorale_status gpu_stages_begin(struct launcher *launcher, const struct call *whole,
                                bool transforms, const enum stage **stages);

/* For one of the LOCAL_STAGES. */
chorale_status gpu_stages_launch(const struct launcher *launcher, const struct call *whole,
                                 enum stage stage);

#endif
