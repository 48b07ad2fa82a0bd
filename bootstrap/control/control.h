/* A job's regular work on the control thread, and its answers to queries for a report. */
#ifndef BOOTSTRAP_CONTROL_CONTROL_H
#define BOOTSTRAP_CONTROL_CONTROL_H

#include "bootstrap/job/job.h"

/* Sets job->control. The job's ring and shrinks must be open. */
chorale_status control_start(struct job *job);

/* NULL is accepted. */
void control_stop(struct control *control);

/* Has the thread call `tick` ten times a second. With NULL, no tick is running when
 * this returns. */
void control_set_tick(struct control *control, void (*tick)(void *), void *context);

#endif
