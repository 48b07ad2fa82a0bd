/* Ranks that share only a host:port. They hold a short meeting there, in which rank 0 hands out an
 * ordinary invitation, so each job has a secret of its own.
 *
 * Rank 0 opens the port, and a Unix socket that is named after it. Ranks with a secret use the
 * port. Those with none use the Unix socket, where hello.h admits only the same user. The nonce
 * that they are handed there is then the job's secret, in effect, and it too stays off the network.
 */
#ifndef BOOTSTRAP_RENDEZVOUS_BY_ADDRESS_H
#define BOOTSTRAP_RENDEZVOUS_BY_ADDRESS_H

#include "bootstrap/rendezvous/client.h"

/* In place of UNIQUE_ID_MAGIC: no root has been started yet. */
#define ADDRESS_MAGIC 0x41454c41524f4843u /* "CHORALEA" */

/* Makes the invitation to that meeting, with no secret, from the text that a user has typed in
 * `name`. */
chorale_status address_read(const char *name, const char *address, struct unique_id *unique_id);

/* For an invitation that may be passed to other hosts. On its own host, a name often stands for
 * loopback. */
chorale_status address_add_interfaces(const struct settings *settings,
                                      struct listen_address *listen_address);

/* Takes part in it, and replaces the invitation with the job's. Rank 0 may come last. */
chorale_status address_meet(const struct settings *settings, uint32_t rank, uint32_t size,
                            int cancel_fd, struct unique_id *unique_id);

#endif
