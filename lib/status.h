/* Error reporting. The code that sees a failure describes it with fail(); callers pass the status
 * up. */
#ifndef LIB_STATUS_H
#define LIB_STATUS_H

#include <chorale.h>

#include "lib/base.h"

#define MESSAGE_BYTES 1024

/* Both set chorale_last_error(), which may itself be an argument. The second appends errno's
 * text. */
void status_describe(const char *format, ...) PRINTF_LIKE(1);
void status_describe_errno(const char *format, ...) PRINTF_LIKE(1);

/* Macros, so that the compiler and the analyser see which status comes out. */
#define fail(status, ...) (status_describe(__VA_ARGS__), (status))
#define fail_errno(...) (status_describe_errno(__VA_ARGS__), CHORALE_ERR_SYSTEM)
#define fail_memory(what) fail(CHORALE_ERR_SYSTEM, "out of memory for %s", (what))

/* Appends to the string in `text`, cutting off what does not fit. */
void text_append(char *text, size_t capacity, const char *format, ...) PRINTF_LIKE(3);

static inline chorale_status refuse_null(const char *function, const char *argument)
{
    return fail(CHORALE_ERR_ARGUMENT, "%s: %s is NULL", function, argument);
}

#endif
