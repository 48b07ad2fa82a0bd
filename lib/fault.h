/* The fault record: a communicator's first failure. Any thread may raise or read it. */
#ifndef LIB_FAULT_H
#define LIB_FAULT_H

#include <stdatomic.h>

#include "lib/status.h"

#define FAULT_LABEL_BYTES 96

struct fault {
    _Atomic chorale_status status; /* set after the message */
    atomic_flag claimed;

    char label[FAULT_LABEL_BYTES]; /* whose log lines these are */
    char message[MESSAGE_BYTES];   /* reads the same on any rank */

    /* Logs more about a failure. May be NULL. */
    _Atomic(void (*)(const struct fault *)) on_failure;
    /* Runs once the status is set, in the thread that raised it. May be NULL. */
    void (*wake)(void);
};

void fault_init(struct fault *fault, void (*wake)(void));

/* Records and logs the failure unless there already is one. */
void fault_raise(struct fault *fault, chorale_status status, const char *format, ...)
    PRINTF_LIKE(3);

static inline chorale_status fault_status(const struct fault *fault)
{
    return atomic_load_explicit(&fault->status, memory_order_acquire);
}

/* As fault_status(), and puts any failure in chorale_last_error(). */
chorale_status fault_report(const struct fault *fault);

/* What other ranks should return when this one has failed with `status`. */
chorale_status fault_status_for_peers(chorale_status status);

#endif
