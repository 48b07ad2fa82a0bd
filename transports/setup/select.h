/* Chooses the transport for each pair of ranks, and makes the links. */
#ifndef TRANSPORTS_SETUP_SELECT_H
#define TRANSPORTS_SETUP_SELECT_H

#include "transports/core/links.h"

/* Takes part in the job's meeting. Whatever it returns, the links may be closed. */
chorale_status links_open(struct job *job, const struct device *device,
                          const struct transport *const *allowed,
                          const struct carrier_ref *carrier_ref, struct link_needs needs,
                          struct links *links);
void links_close(struct links *links);

#endif
