/* The memory of mapped links. A rank has one arena for each mapped transport that it uses. It holds
 * an inbox for every other rank of the domain, and then the rank's shared slots. */
#ifndef TRANSPORTS_SETUP_ARENA_H
#define TRANSPORTS_SETUP_ARENA_H

#include "transports/core/links.h"

/* The handle's descriptor is the caller's to close. */
chorale_status arena_create(struct links *links, struct arena *arena, struct arena_handle *handle);
void arena_release(struct links *links, struct arena *arena);

/* Maps this rank's part of a peer's arena. Unmapping accepts a peer that is not mapped. */
chorale_status arena_map_peer(struct links *links, const struct arena *arena, uint32_t peer,
                              const struct arena_handle *handle);
void arena_unmap_peer(struct links *links, const struct transport *transport, uint32_t peer);

/* Makes the link to a peer whose arena is mapped. */
void arena_link_peer(struct links *links, const struct arena *arena, uint32_t peer);

/* Where the peer writes to this rank. */
char *arena_inbox(const struct links *links, const struct arena *arena, uint32_t peer);

#endif
