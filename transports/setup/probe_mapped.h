/* Finds out, by trying, which pairs of ranks a mapped transport can link. */
#ifndef TRANSPORTS_SETUP_PROBE_MAPPED_H
#define TRANSPORTS_SETUP_PROBE_MAPPED_H

#include "transports/core/links.h"

/* A set of the ranks of one node, by their place on it. */
struct rank_mask {
    uint64_t bits[MAX_NODE_RANKS / 64];
};

/* Every rank holds the same table, so all take the same steps and agree on each fallback. */
struct probe_mapped {
    struct rank_mask *linked; /* by rank */
    struct rank_mask *mapped; /* by rank: what it managed with the latest transport */
};

chorale_status probe_mapped_open(const struct job *job, struct probe_mapped *probe_mapped);
void probe_mapped_close(struct probe_mapped *probe_mapped);

/* Whether every two ranks that share a node are linked. */
bool probe_mapped_is_complete(const struct probe_mapped *probe_mapped,
                              const struct topology *topology);

/* Links the pairs that it can. Fails only if the meeting does. */
chorale_status probe_mapped_try(struct probe_mapped *probe_mapped, struct arena *arena,
                                struct links *links, struct skip_reason *obstacle);

void probe_mapped_unmap(const struct transport *transport, const struct device *device,
                        struct peer_link *entry);

#endif
