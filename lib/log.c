#include "lib/log.h"

#include <chorale/front.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "lib/host.h"
#include "lib/status.h"

static atomic_int threshold = LOG_WARN;
static atomic_int log_fd = STDERR_FILENO;

void log_set_level(enum log_level level)
{
    threshold = level;
}

static void expand_path(const char *pattern, char path[PATH_MAX])
{
    char host[HOST_NAME_BYTES];
    host_name(host);
    for (*path = '\0'; *pattern; pattern++) {
        if (pattern[0] != '%' || (pattern[1] != 'h' && pattern[1] != 'p'))
            text_append(path, PATH_MAX, "%c", *pattern);
        else if (*++pattern == 'h')
            text_append(path, PATH_MAX, "%s", host);
        else
            text_append(path, PATH_MAX, "%d", (int)getpid());
    }
}

chorale_status log_set_file(const char *pattern)
{
    if (!*pattern) {
        log_fd = STDERR_FILENO;
        return CHORALE_OK;
    }
    char path[PATH_MAX];
    expand_path(pattern, path);
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (fd < 0) {
        log_fd = STDERR_FILENO;
        return fail(CHORALE_ERR_ARGUMENT, "the log file %s cannot be opened: %m", path);
    }
    /* Other threads may be writing, so the first descriptor is never closed, only redirected. */
    static atomic_int file_fd = -1;
    if (!atomic_compare_exchange_strong(&file_fd, &(int){-1}, fd)) {
        dup3(fd, file_fd, O_CLOEXEC);
        close(fd);
    }
    log_fd = file_fd;
    return CHORALE_OK;
}

void chorale_log(chorale_log_level level, const char *message)
{
    log_line(level == CHORALE_LOG_WARNING ? LOG_WARN : LOG_INFO, "%s", message);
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
    dprintf(level == LOG_OFF ? STDERR_FILENO : log_fd, "chorale %s [%s:%d] %s\n", labels[level],
            host, (int)getpid(), message);
}
