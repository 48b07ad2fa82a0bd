#include "perf/sweep/comms.h"

#include <chorale_mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/parse.h"
#include "perf/sweep/device.h"

chorale_comm *comms[MAX_LOCAL_RANKS];

static struct failure *recorded;

void comms_record_failures(struct failure *failure)
{
    recorded = failure;
}

void comms_require(chorale_status status)
{
    if (status == CHORALE_OK)
        return;
    if (!recorded)
        job_die("%s: %s", chorale_status_name(status), chorale_last_error());
    if (recorded->status == CHORALE_OK) {
        recorded->status = status;
        snprintf(recorded->message, sizeof recorded->message, "%s", chorale_last_error());
    }
    comms_revoke();
}

void comms_open(chorale_config config)
{
    config.device = local_ranks[0].ordinal;
    if (job.locals == 1) {
        comms_require(chorale_comm_init_mpi(MPI_COMM_WORLD, &config, comms));
        return;
    }
    chorale_id id;
    if (job.process == 0)
        comms_require(chorale_id_create(&id));
    job_broadcast(&id, sizeof id, 0);
    comms_require(chorale_group_begin());
    for (int local = 0; local < job.locals; local++) {
        config.device = local_ranks[local].ordinal;
        comms_require(chorale_comm_init_id(&id, job_rank(local), job.size, &config, &comms[local]));
    }
    comms_require(chorale_group_end());
}

void comms_revoke(void)
{
    for (int local = 0; local < job.locals; local++)
        if (comms[local])
            chorale_comm_revoke(comms[local]);
}

void comms_close(void)
{
    for (int local = 0; local < job.locals; local++) {
        chorale_comm *closing = comms[local];
        comms[local] = NULL; /* a failed destroy frees it too */
        comms_require(chorale_comm_destroy(closing));
    }
}

const char *comms_allowed_transports(char filter[FILTER_BYTES])
{
    const char *list = getenv("CHORALE_TRANSPORT");
    return parse_filter(list ? list : "", filter);
}

bool comms_setting_names(const char *transport)
{
    char filter[FILTER_BYTES];
    return !comms_allowed_transports(filter) && parse_filter_names(filter, transport);
}
