/* The list of all transports, and the choice among them that a user has typed. */
#ifndef TRANSPORTS_SETUP_TABLE_H
#define TRANSPORTS_SETUP_TABLE_H

#include "transports/core/transport.h"

/* Fastest first, and ending with NULL. */
extern const struct transport *const transports[];

/* Reads a list of names into `chosen`, which ends with NULL. An empty list means all that need no
 * naming. `source` says where the list came from. */
chorale_status transports_parse(const char *list, const char *source,
                                const struct transport *chosen[MAX_TRANSPORTS + 1]);

/* Adds the transport that has multicast, if the list has its base. */
void transports_add_multicast(const struct transport *chosen[MAX_TRANSPORTS + 1]);

#endif
