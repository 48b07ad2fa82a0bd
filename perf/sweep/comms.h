/* The Chorale communicators of this process's ranks, and what becomes of their failures. */
#ifndef PERF_SWEEP_COMMS_H
#define PERF_SWEEP_COMMS_H

#include <chorale.h>

#include "lib/parse.h"
#include "perf/sweep/job.h"

struct failure {
    chorale_status status;
    char message[1024];
};

extern chorale_comm *comms[MAX_LOCAL_RANKS];

/* Collective. Each rank's device is its station's. */
void comms_open(chorale_config config);
void comms_revoke(void);
void comms_close(void);

/* Takes what a call of the library returned. A failure ends the job, unless it is kept. */
void comms_require(chorale_status status);

/* From now on the first failure goes to *failure, and any revokes the communicator. Later calls
 * then fail at once on all ranks, which so stay in step for MPI. For one rank to a process. NULL
 * ends it. */
void comms_keep_failures(struct failure *failure);

/* Reads CHORALE_TRANSPORT, as parse_filter() does. */
const char *comms_allowed_transports(char filter[FILTER_BYTES]);

/* Whether CHORALE_TRANSPORT names it. */
bool comms_setting_names(const char *transport);

#endif
