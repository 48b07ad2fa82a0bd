/* Finds out, by trying, which pairs of ranks a mapped transport can link. */
#ifndef TRANSPORTS_SETUP_PROBE_MAPPED_H
#define TRANSPORTS_SETUP_PROBE_MAPPED_H

#include "transports/core/links.h"

/* A set of the ranks of one node, by their place on it. */
struct places {
    uint64_t bits[MAX_NODE_RANKS / 64];
};

/* Every rank holds the same table, so all take the same steps and agree on each fallback. */
struct pairing {
    struct places *linked; /* by rank */
    struct places *mapped; /* by rank: what it managed with the latest transport */
};

chorale_status pairing_open(const struct job *job, struct pairing *pairing);
void pairing_close(struct pairing *pairing);

/* Whether every two ranks that share a node are linked. */
bool pairing_is_complete(const struct pairing *pairing, const struct topology *topology);

/* Links the pairs that it can. Fails only if the meeting does. */
chorale_status pairing_try(struct pairing *pairing, struct arena *arena, struct links *links,
                           struct obstacle *obstacle);

void pairing_unmap(const struct transport *transport, const struct device *device,
                   struct peer_link *entry);

#endif
