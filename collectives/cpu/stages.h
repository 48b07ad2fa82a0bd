/* Runs the stages of a compound call on a CPU rank. */
#ifndef COLLECTIVES_CPU_STAGES_H
#define COLLECTIVES_CPU_STAGES_H

#include "bootstrap/job/job.h"
#include "collectives/cpu/scratch.h"
#include "collectives/exec/stages.h"

/* Starts zeroed. Free `scratch.base` at the end. */
struct stage_run {
    const enum stage *next; /* NULL between calls */
    struct call call;       /* of the current stage */
    struct cpu_scratch scratch;
};

/* Runs the stages up to the next collective, which it leaves in `call` for the executor. If none is
 * left, it sets `next` to NULL. A failure fails the job. */
chorale_status stage_run_advance(struct job *job, const struct call *whole, struct stage_run *run);

#endif
