/* The memory of mapped links. A rank has one arena for each mapped transport that it uses. It holds
 * an inbox for every other rank of the domain, and then the rank's shared slots. */
#ifndef TRANSPORTS_SETUP_ARENA_H
#define TRANSPORTS_SETUP_ARENA_H

#include "transports/core/links.h"

/* `fd` lets peers map the arena, and is the caller's to close even on failure. */
chorale_status arena_create(struct links *links, struct arena *arena, int *fd);
void arena_release(struct links *links, struct arena *arena);

/* Maps this rank's part of a peer's arena. Unmapping accepts a peer that is not mapped. */
chorale_status arena_map_peer(struct links *links, const struct arena *arena, uint32_t peer,
                              int fd);
void arena_unmap_peer(struct links *links, const struct transport *transport, uint32_t peer);

/* Makes the link to a peer whose arena is mapped. */
void arena_link_peer(struct links *links, const struct arena *arena, uint32_t peer);

#endif
