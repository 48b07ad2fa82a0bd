/* Bruck's allgather, over any way to send and receive. In each step a rank sends all the parts that
 * it has and gets as many more, or fewer in the last, so it talks to only log(size)
 * ranks each way. */
#ifndef BOOTSTRAP_CONTROL_ALLGATHER_H
#define BOOTSTRAP_CONTROL_ALLGATHER_H

#include "bootstrap/job/job.h"

/* Whom to send to and receive from when each rank has `known` parts, which is a power of two. */
static inline uint32_t allgather_target(const struct job *job, uint32_t known)
{
    return (job->rank + job->size - known) % job->size;
}

static inline uint32_t allgather_source(const struct job *job, uint32_t known)
{
    return (job->rank + known) % job->size;
}

typedef chorale_status allgather_step(void *context, uint32_t known, const void *out, void *in,
                                      size_t bytes);

/* With no bytes it is a barrier, and `all` may be NULL. */
chorale_status allgather_run(const struct job *job, const void *mine, size_t bytes, void *all,
                             allgather_step *step, void *context);

#endif
