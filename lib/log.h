/* One line for each message. The level and the file are shared by the whole process. */
#ifndef LIB_LOG_H
#define LIB_LOG_H

#include <chorale.h>

#include "lib/base.h"

enum log_level { LOG_OFF, LOG_ERROR, LOG_WARN, LOG_INFO };

void log_set_level(enum log_level level);

/* `pattern` is as in CHORALE_LOG_FILE. An empty one, or a failure, gives stderr. */
chorale_status log_set_file(const char *pattern);

/* LOG_OFF as the `level` prints whatever the setting, and on stderr. */
void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#endif
