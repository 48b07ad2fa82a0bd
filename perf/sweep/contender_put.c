/* A link's raw write rate: every rank writes the message into the next one's memory, all at once.
 * That is the ceiling for sendrecv. The memory is the link's, so only checks use the buffers. */
#include <stdio.h>

#include "collectives/api/private.h"
#include "perf/sweep/comms.h"
#include "perf/sweep/options.h"

static chorale_comm *gauge;

static void open_gauge(const struct options *options, const struct buffers *buffers,
                       char note[NOTE_BYTES])
{
    job_require(options->collective->id == SENDRECV, "put is a peer only for sendrecv");
    job_require(job.size > 1 && job.locals == 1, "put needs at least 2 ranks, one to a process");
    comms_open((chorale_config)CHORALE_CONFIG_INIT);
    comms_require(chorale_private_gauge_create(comms[0], buffers->bytes, &gauge));
    if (options->contenders[0] != &contender_put)
        comms_close();
    snprintf(note, NOTE_BYTES, "Raw writes to the next rank");
}

static void make_call(const struct call *call)
{
    comms_require(chorale_private_gauge_put(gauge, call->is_checked ? call->send : NULL,
                                            call->is_checked ? call->recv : NULL,
                                            call_bytes(call)));
}

static void close_gauge(void)
{
    comms_require(chorale_comm_destroy(gauge));
    comms_close();
}

const struct contender contender_put = {
    .name = "put",
    .open = open_gauge,
    .call = make_call,
    .close = close_gauge,
};
