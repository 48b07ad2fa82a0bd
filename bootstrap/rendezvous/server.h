/* The server's side of protocol.h. Each server is a thread that ends by itself. */
#ifndef BOOTSTRAP_RENDEZVOUS_SERVER_H
#define BOOTSTRAP_RENDEZVOUS_SERVER_H

#include "bootstrap/rendezvous/protocol.h"
#include "lib/settings.h"

/* Fills in a new id. */
chorale_status rendezvous_server_start(const struct settings *settings, struct unique_id *id);

/* For ranks that hold `shared`. */
chorale_status rendezvous_server_start_derived(const struct settings *settings,
                                               const struct secret *shared, struct derived_id *id);

/* For an id that is already filled in. */
chorale_status rendezvous_server_start_at(const struct settings *settings, struct unique_id *id);

#endif
