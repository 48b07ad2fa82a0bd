/* Start-up for ranks that share only a host:port. They hold a short rendezvous there, in which rank
 * 0 hands out an ordinary id, so each job has a secret of its own.
 *
 * Rank 0 opens the port, and a Unix socket that is named after it. Ranks with a secret use the
 * port. Those with none use the Unix socket, where the handshake admits only the same user. They
 * get a nonce over that socket, which serves as their secret and never crosses the network. */
#ifndef BOOTSTRAP_RENDEZVOUS_BY_ADDRESS_H
#define BOOTSTRAP_RENDEZVOUS_BY_ADDRESS_H

#include "bootstrap/rendezvous/client.h"

/* In place of UNIQUE_ID_MAGIC: no server has been started yet. */
#define ADDRESS_MAGIC 0x41454c41524f4843u /* "CHORALEA" */

/* Parses host:port into an id with no secret. Errors cite `name`, an argument or variable. */
chorale_status address_read(const char *name, const char *address, struct unique_id *id);

/* Adds this host's interfaces, for an id that may be passed to other hosts. A host's own name often
 * resolves to loopback, which other hosts cannot use. */
chorale_status address_add_interfaces(const struct settings *settings,
                                      struct listen_address *listen_address);

/* Takes part in that rendezvous, and replaces the id with the job's. The other ranks may call this
 * before rank 0 has opened the port. */
chorale_status address_rendezvous(const struct settings *settings, uint32_t rank, uint32_t size,
                                  const atomic_bool *cancel, struct unique_id *id);

#endif
