/* One line on stderr for each message. The level is shared by the whole process. */
#ifndef LIB_LOG_H
#define LIB_LOG_H

#include "lib/base.h"

enum log_level { LOG_OFF, LOG_ERROR, LOG_WARN, LOG_INFO };

void log_set_level(enum log_level level);

/* LOG_OFF as the `level` prints whatever the setting. */
void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#endif
