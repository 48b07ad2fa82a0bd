/* A link's raw write rate: every rank writes the message into the next one's memory, all at once.
 * That is the upper bound for sendrecv. Timed calls write from the link's own memory, so only
 * checked calls use the sweep's buffers. */
#include <stdio.h>

#include "collectives/api/private.h"
#include "perf/sweep/comms.h"
#include "perf/sweep/contender.h"

static chorale_comm *put_comm;

static void open_put(const struct options *options, const struct buffers *buffers,
                     char description[DESCRIPTION_BYTES])
{
    job_require(options->collective->id == SENDRECV, "put is a peer only for sendrecv");
    job_require(job.size > 1 && job.locals == 1, "put needs at least 2 ranks, one to a process");
    comms_open((chorale_config)CHORALE_CONFIG_INIT);
    comms_require(chorale_private_gauge_create(comms[0], buffers->bytes, &put_comm));
    if (options->contenders[0] != &contender_put)
        comms_close();
    snprintf(description, DESCRIPTION_BYTES, "Raw writes to the next rank");
}

static void make_call(const struct call *call)
{
    comms_require(chorale_private_gauge_put(put_comm, call->is_checked ? call->send : NULL,
                                            call->is_checked ? call->recv : NULL,
                                            call_bytes(call)));
}

static void close_put(void)
{
    comms_require(chorale_comm_destroy(put_comm));
    comms_close();
}

const struct contender contender_put = {
    .name = "put",
    .open = open_put,
    .call = make_call,
    .close = close_put,
};
