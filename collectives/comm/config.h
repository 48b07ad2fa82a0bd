/* The options of a new communicator: its config, laid over the settings. */
#ifndef COLLECTIVES_COMM_CONFIG_H
#define COLLECTIVES_COMM_CONFIG_H

#include "lib/settings.h"
#include "transports/core/carrier.h"
#include "transports/core/transport.h"

struct comm_options {
    struct settings settings;
    int device;
    bool nonblocking;
    char name[64];
    const struct transport *transports[MAX_TRANSPORTS + 1];
    struct carrier_ref carrier_ref;
};

/* `given` may be NULL. It is laid over `inherited`, or over the environment if that is NULL. The
 * settings are usable even after a failure. */
chorale_status comm_options_read(const chorale_config *given, const struct comm_options *inherited,
                                 struct comm_options *options);

#endif
