/* Tries the mappings between pairs of GPUs with real stores. Each rank stores a word into its inbox
 * at each peer. Once all have, it looks for the peers' words in its own inboxes. */
#ifndef TRANSPORTS_SETUP_PAIR_TRIAL_H
#define TRANSPORTS_SETUP_PAIR_TRIAL_H

#include "transports/core/links.h"

/* Whether the pair needs the trial. Both ends agree. */
bool pair_trial_is_due(const struct job *job, const struct transport *transport, uint32_t a,
                       uint32_t b);

/* The peers' outboxes must be mapped. One whose store hangs stays mapped for good, since the kernel
 * may still use it, and the link forgets it. */
chorale_status pair_trial_store(struct links *links, const uint32_t *peers, uint32_t count);

/* Fails with the cause unless the peer's word has arrived. It leaves the inbox zeroed. */
chorale_status pair_trial_check(const struct links *links, const struct arena *arena,
                                uint32_t peer);

#endif
