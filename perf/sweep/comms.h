/* The Chorale communicators of this process's ranks, and the handling of their failures. */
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

/* Collective. Each communicator is on its local rank's device. */
void comms_open(chorale_config config);
void comms_revoke(void);
void comms_close(void);

/* Checks a status from the library. A failure ends the job, unless failures are being recorded. */
void comms_require(chorale_status status);

/* Records the first failure in *failure instead of ending the job, until called with NULL. A
 * failure also revokes the communicator, so later calls fail at once on all ranks, and the ranks'
 * MPI calls still match. Needs one rank in each process. */
void comms_record_failures(struct failure *failure);

/* Reads CHORALE_TRANSPORT, as parse_filter() does. */
const char *comms_allowed_transports(char filter[FILTER_BYTES]);

/* Whether CHORALE_TRANSPORT lists `transport` by name. */
bool comms_setting_names(const char *transport);

#endif
