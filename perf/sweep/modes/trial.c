#include "perf/sweep/modes/trial.h"

#include <stdarg.h>
#include <string.h>

#include "perf/sweep/modes/transcript.h"

struct rank_label trial_label(const struct trial *trial, int rank)
{
    const struct location *location = &trial->schedule->locations[rank];
    bool is_named = strcmp(location->node, location->host) != 0;
    struct rank_label label;
    snprintf(label.text, sizeof label.text, "rank %d (%s%s%s)", rank, location->host,
             is_named ? ", node " : "", is_named ? location->node : "");
    return label;
}

struct call trial_call(const struct trial *trial, enum collective_id id, enum size size)
{
    struct call call = {.collective = &collectives[id], .type = CHORALE_FLOAT32, .op = CHORALE_SUM};
    call.root = !call.collective->has_root ? -1 : size == SMALL ? 0 : job.size - 1;
    call.count = call_fit_count(&call, size == SMALL ? trial->options->min_bytes
                                                     : trial->options->max_bytes);
    if (!call.count && id != BARRIER)
        call.count = 1;
    return call;
}

bool trial_links(const struct trial *trial, int peer)
{
    const char *name = "";
    comms_require(chorale_comm_transport(comms[0], peer, &name));
    return trial->transport ? !strcmp(name, trial->transport) : peer != job.process;
}

void trial_print(const struct trial *trial, const char *format, ...)
{
    char text[2 * sizeof(struct failure)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    transcript_print("%s: %s\n", trial->name, text);
}

int trial_find_cause(const struct trial *trial, struct failure *cause)
{
    /* Prefer an original failure to an unavailable transport, and that to a peer's failure. */
    chorale_status status = trial->failure.status;
    int rank = job_argmin(status == CHORALE_OK         ? 3
                          : status == CHORALE_ERR_PEER ? 2
                                                       : status == CHORALE_ERR_UNAVAILABLE);
    *cause = trial->failure;
    job_broadcast(cause, sizeof *cause, rank);
    return rank;
}

bool trial_is_ok(struct trial *trial, const char *step)
{
    if (trial->has_failed)
        return false;
    struct failure cause;
    int rank = trial_find_cause(trial, &cause);
    trial->has_failed = cause.status != CHORALE_OK;
    if (trial->has_failed)
        trial_print(trial, "FAILED in %s, on %s: %s: %s", step, trial_label(trial, rank).text,
                    chorale_status_name(cause.status), cause.message);
    return !trial->has_failed;
}
