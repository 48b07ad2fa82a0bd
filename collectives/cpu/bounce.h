/* A CPU rank's bounce buffers; see collectives/exec/bounce.h. A failure here fails the job. */
#ifndef COLLECTIVES_CPU_BOUNCE_H
#define COLLECTIVES_CPU_BOUNCE_H

#include "collectives/cpu/scratch.h"
#include "collectives/exec/executor.h"

/* These attach the memory, and copy the inputs. */
chorale_status cpu_bounce_start_call(struct job *job, struct cpu_scratch *memory,
                                     struct call *call);
chorale_status cpu_bounce_start_transfers(struct job *job, struct batch *batch);

/* These copy the outputs. The second leaves out a cancelled batch's, and frees its memory. */
chorale_status cpu_bounce_finish_call(struct job *job, const struct call *call);
chorale_status cpu_bounce_finish_transfers(struct job *job, struct batch *batch);

#endif
