/* Ranks that share only a host:port and a secret. They hold a short meeting there, in which rank 0
 * hands out an ordinary invitation. So each job has a secret of its own. */
#ifndef BOOTSTRAP_ADDRESS_H
#define BOOTSTRAP_ADDRESS_H

#include "bootstrap/meeting.h"

/* Makes the invitation to that meeting from what a user has typed. */
chorale_status address_read(const char *address, const char *secret, struct invitation *invitation);

/* Takes part in it, and replaces the invitation with the job's. Rank 0 may come last. */
chorale_status address_meet(const struct settings *settings, uint32_t rank, uint32_t size,
                            int cancel_fd, struct invitation *invitation);

#endif
