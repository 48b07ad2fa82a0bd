/* Chooses the transport for each pair of ranks, and makes the links. */
#ifndef TRANSPORTS_SETUP_SELECT_H
#define TRANSPORTS_SETUP_SELECT_H

#include "transports/core/links.h"

/* The links of the job that a split comes from, and each rank's number in that. */
struct parent_links {
    const struct links *links;
    const uint32_t *ranks;
};

/* Takes part in the job's start-up, unless the choice of `parent` serves; that may be NULL.
 * `allowed` must outlive the links. Whatever it returns, the links may be closed. */
chorale_status links_open(struct job *job, const struct device *device,
                          const struct transport *const *allowed,
                          const struct carrier_ref *carrier_ref, struct link_needs needs,
                          const struct parent_links *parent, struct links *links);
void links_close(struct links *links);

/* For a job of several nodes, before its links are opened. Makes all ranks one domain if there are
 * few enough, NVLink joins them all, and every pair passes a trial. */
chorale_status links_join_fabric(struct job *job, const struct device *device,
                                 const struct transport *const *allowed, uint32_t max_ranks);

#endif
