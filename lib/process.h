/* Detects that another process of this host has ended. A pid cannot show that: containers have
 * their own pids, and a zombie keeps its pid. So each process binds an abstract Unix socket for
 * life, named after its host_process_token(). */
#ifndef LIB_PROCESS_H
#define LIB_PROCESS_H

#include <chorale.h>
#include <stdbool.h>
#include <stdint.h>

/* Binds this process's socket. Later calls do nothing. */
chorale_status process_announce(void);

/* `token` must be that of a process which has called process_announce(). Returns false if in
 * doubt. */
bool process_has_ended(uint64_t token);

#endif
