/* Whether another process of this host has ended. A pid cannot tell: containers have their own, and
 * it outlives its process as a zombie. So a process holds an abstract Unix socket for life, whose
 * name is its host_process_token(). */
#ifndef LIB_PROCESS_H
#define LIB_PROCESS_H

#include <chorale.h>
#include <stdbool.h>
#include <stdint.h>

/* Only the first call in each process does anything. */
chorale_status process_announce(void);

/* For a process that has announced itself. In doubt it gives false. */
bool process_has_ended(uint64_t token);

#endif
