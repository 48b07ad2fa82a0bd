#include "lib/status.h"

#include <chorale/front.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[MESSAGE_BYTES];

static void describe(const char *format, va_list args)
{
    char message[MESSAGE_BYTES];
    vsnprintf(message, sizeof message, format, args);
    memcpy(last_error, message, strlen(message) + 1);
}

void status_describe(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    describe(format, args);
    va_end(args);
}

void status_describe_errno(const char *format, ...)
{
    int cause = errno;
    va_list args;
    va_start(args, format);
    describe(format, args);
    va_end(args);
    errno = cause;
    text_append(last_error, sizeof last_error, ": %m%s",
                cause == EMFILE ? "; raise the limit with ulimit -n" : "");
}

void text_append(char *text, size_t capacity, const char *format, ...)
{
    size_t used = strlen(text);
    va_list args;
    va_start(args, format);
    vsnprintf(text + used, capacity - used, format, args);
    va_end(args);
}

const char *chorale_last_error(void)
{
    return last_error;
}

chorale_status chorale_error_set(chorale_status status, const char *message)
{
    return fail(status, "%s", message ? message : "");
}
