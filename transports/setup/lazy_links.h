/* Mapped links that are made on first use, so that a split which is never used takes no memory for
 * them. The parent has shown that each pair's transport works.
 *
 * A rank creates its arenas (arena.h) when it first needs a link, or when a peer's arena arrives,
 * and sends them to all its mapped peers. A worker thread maps those that arrive. So a caller waits
 * for no call of its peer, and no rank keeps a descriptor. */
#ifndef TRANSPORTS_SETUP_LAZY_LINKS_H
#define TRANSPORTS_SETUP_LAZY_LINKS_H

#include "transports/core/links.h"

/* All ranks come to the same answer. */
bool lazy_links_are_possible(const struct links *links);

/* The caller has set every peer's and arena's transport. This sets links->lazy. */
chorale_status lazy_links_open(struct links *links);

/* NULL is accepted. */
void lazy_links_close(struct lazy_links *lazy);

#endif
