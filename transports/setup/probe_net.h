/* Finds out whether a network transport works for a job. All ranks take part, and come to the same
 * answer. */
#ifndef TRANSPORTS_SETUP_PROBE_NET_H
#define TRANSPORTS_SETUP_PROBE_NET_H

#include "transports/core/links.h"
#include "transports/setup/skip_reason.h"

/* Sets links->net if it works, and otherwise gives the reason. Fails only if start-up does. */
chorale_status probe_net(struct links *links, const struct transport *transport,
                         struct skip_reason *reason);

#endif
