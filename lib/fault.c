#include "lib/fault.h"

#include <sched.h>
#include <stdarg.h>
#include <stdio.h>

#include "lib/log.h"

void fault_init(struct fault *fault, void (*wake)(void))
{
    *fault = (struct fault){.claimed = ATOMIC_FLAG_INIT, .wake = wake};
}

void fault_raise(struct fault *fault, chorale_status status, const char *format, ...)
{
    if (atomic_flag_test_and_set(&fault->claimed)) {
        /* Callers go on to report the record, so let the winner finish it. */
        while (fault_status(fault) == CHORALE_OK)
            sched_yield();
        return;
    }
    va_list args;
    va_start(args, format);
    vsnprintf(fault->message, sizeof fault->message, format, args);
    va_end(args);
    /* First, as the application may end the process as soon as it sees the status. */
    log_line(status == CHORALE_ERR_ABORTED ? LOG_INFO : LOG_ERROR, "%s: %s", fault->label,
             fault->message);
    void (*on_failure)(const struct fault *) = fault->on_failure;
    if (on_failure && status != CHORALE_ERR_ABORTED)
        on_failure(fault);
    void (*wake)(void) = fault->wake; /* the record may be freed once it has a status */
    atomic_store_explicit(&fault->status, status, memory_order_release);
    if (wake)
        wake();
}

chorale_status fault_report(const struct fault *fault)
{
    chorale_status status = fault_status(fault);
    return status == CHORALE_OK ? status : fail(status, "%s", fault->message);
}

chorale_status fault_status_for_peers(chorale_status status)
{
    bool shared = status == CHORALE_ERR_MISMATCH || status == CHORALE_ERR_TIMEOUT;
    return shared ? status : CHORALE_ERR_PEER;
}
