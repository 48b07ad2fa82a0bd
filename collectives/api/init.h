/* The ways to create a communicator, for entry points in other files. */
#ifndef COLLECTIVES_API_INIT_H
#define COLLECTIVES_API_INIT_H

#include <chorale/front.h>

/* chorale_comm_init_carried(), for the entry point `function`. */
chorale_status comm_init(const char *function, const chorale_id *id, int rank, int size,
                         const chorale_config *config, const chorale_carrier *carrier,
                         chorale_comm **comm);

#endif
