/* Whether a posted transport works for a job. All ranks take part, and come to the same answer. */
#ifndef TRANSPORTS_SETUP_PROBE_NET_H
#define TRANSPORTS_SETUP_PROBE_NET_H

#include "transports/core/links.h"

/* Sets links->network if it works, and otherwise describes the obstacle. Fails only if the meeting
 * does. */
chorale_status probe_net(struct links *links, const struct transport *transport,
                         struct skip_reason *obstacle);

#endif
