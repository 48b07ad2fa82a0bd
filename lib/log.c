#include "lib/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "lib/host.h"
#include "lib/status.h"

static atomic_int threshold = LOG_WARN;

void log_set_level(enum log_level level)
{
    threshold = level;
}

void log_line(enum log_level level, const char *format, ...)
{
    static const char *const labels[] = {"fatal", "error", "warning", "info"};
    if ((int)level > threshold)
        return;
    char message[2 * MESSAGE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    char host[HOST_NAME_BYTES];
    host_name(host);
    /* Not through stdio: the application may be stuck holding its lock. */
    dprintf(STDERR_FILENO, "chorale %s [%s:%d] %s\n", labels[level], host, (int)getpid(), message);
}
