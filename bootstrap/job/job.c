#include "bootstrap/job/job.h"

#include <errno.h>
#include <stdio.h>

struct rank_name job_name(const struct job *job, uint32_t rank)
{
    struct rank_name name;
    const struct rank_info *info = &job->ranks[rank];
    snprintf(name.text, sizeof name.text, "rank %u (%.*s, pid %d)", rank, HOST_NAME_BYTES - 1,
             info->host, (int)info->pid);
    return name;
}

chorale_status job_fail_to_connect(const struct job *job, uint32_t peer, int cause)
{
    char where[256];
    listen_address_describe(&job->ranks[peer].listen_address, where, sizeof where);
    struct rank_name from = job_name(job, job->rank), to = job_name(job, peer);
    errno = cause;
    if (cause == EMFILE || cause == ENFILE || cause == ENOMEM)
        return fail_errno("opening a socket to rank %u", peer);
    return fail(cause == ETIMEDOUT ? CHORALE_ERR_TIMEOUT : CHORALE_ERR_PEER,
                "%s cannot reach %s at %s: %m", from.text, to.text, where);
}

chorale_status job_fail(struct job *job, chorale_status status)
{
    fault_raise(&job->fault, status, "%s failed: %s", job_name(job, job->rank).text,
                chorale_last_error());
    return fault_report(&job->fault);
}

void job_abort(struct job *job)
{
    fault_raise(&job->fault, CHORALE_ERR_ABORTED, "%s aborted the communicator",
                job_name(job, job->rank).text);
}
