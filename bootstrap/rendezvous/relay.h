/* A rank's relay in the tree of protocol.h: a thread between its parent and its children. */
#ifndef BOOTSTRAP_RENDEZVOUS_RELAY_H
#define BOOTSTRAP_RENDEZVOUS_RELAY_H

#include "bootstrap/rendezvous/protocol.h"
#include "lib/settings.h"

/* What is directly above a rank or a relay. */
struct rendezvous_parent {
    bool is_relay, has_rank;
    uint32_t rank; /* of the relay, or one in the server's process */
};

/* Describes its loss, for the reason in errno. */
chorale_status rendezvous_parent_lost(const struct rendezvous_parent *parent);

struct rendezvous_relay;

/* Opens a listener for the offer of T1. */
chorale_status rendezvous_relay_open(const struct settings *settings, const struct secret *secret,
                                     struct listen_address *address, struct rendezvous_relay **out);

/* Takes over the connection to the parent in *fd, and replaces it with the rank's own connection to
 * the relay. On failure *fd is unchanged. */
chorale_status rendezvous_relay_start(struct rendezvous_relay *relay, uint32_t rank, uint32_t size,
                                      struct rendezvous_parent parent, int *fd);

/* After the rank has closed its connection. Waits until the children have been told how the
 * rendezvous ended, as the process may end next. NULL is accepted. */
void rendezvous_relay_close(struct rendezvous_relay *relay);

#endif
