/* The start-up trial: a kernel posts to a queue pair that is connected to itself. The self-test
 * that follows shows that the peers are reached, but there the host posts. */
#ifndef TRANSPORTS_IBGDA_TRIAL_H
#define TRANSPORTS_IBGDA_TRIAL_H

#include "transports/ibgda/nic.h"

/* Fails with the reason unless the kernel's bytes and their semaphore arrive. */
chorale_status ibgda_trial_run(struct nic *nic);

#endif
