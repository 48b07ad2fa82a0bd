/* The log, with one line for each message. The level and the file are shared by the whole
 * process. */
#ifndef LIB_LOG_H
#define LIB_LOG_H

#include <chorale.h>

#include "lib/base.h"

enum log_level { LOG_OFF, LOG_ERROR, LOG_WARN, LOG_INFO };

void log_set_level(enum log_level level);

/* `pattern` is as in CHORALE_LOG_FILE. An empty pattern, or a failure, selects stderr. */
chorale_status log_set_file(const char *pattern);

/* A `level` of LOG_OFF marks a fatal message, which goes to stderr whatever the settings. */
void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#endif
