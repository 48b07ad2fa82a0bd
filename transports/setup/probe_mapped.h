/* Finds out, by trying, which pairs of ranks a mapped transport can link. */
#ifndef TRANSPORTS_SETUP_PROBE_MAPPED_H
#define TRANSPORTS_SETUP_PROBE_MAPPED_H

#include "transports/core/links.h"
#include "transports/setup/skip_reason.h"

/* A set of the ranks of one domain, by their local rank. */
struct rank_mask {
    uint64_t bits[MAX_NODE_RANKS / 64];
};

/* Every rank holds the same tables, so all take the same steps and agree on each fallback. */
struct probe_mapped {
    const struct partition *domains;
    bool picks_by_cost;
    struct rank_mask *linked; /* by rank */
    struct rank_mask *mapped; /* by rank: the peers that it mapped with the latest transport */
};

chorale_status probe_mapped_open(const struct job *job, struct probe_mapped *probe);
void probe_mapped_close(struct probe_mapped *probe);

/* Whether every two ranks that share a domain are linked. */
bool probe_mapped_is_complete(const struct probe_mapped *probe);

/* Links the pairs that the arena's transport can. Fails only if start-up does. */
chorale_status probe_mapped_try(struct probe_mapped *probe, struct arena *arena,
                                struct links *links, struct skip_reason *reason);

#endif
