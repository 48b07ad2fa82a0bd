#include <chorale_mpi.h>
#include <stdio.h>
#include <string.h>

#include "perf/sweep/contender.h"
#include "perf/sweep/device.h"
#include "perf/sweep/job.h"

static chorale_comm *comm;

static void require(chorale_status status)
{
    if (status != CHORALE_OK)
        job_die("%s: %s", chorale_status_name(status), chorale_last_error());
}

static void open_comm(const struct options *options, const struct buffers *buffers,
                      char note[NOTE_BYTES])
{
    (void)options, (void)buffers;
    chorale_config config = CHORALE_CONFIG_INIT;
    config.device = device.ordinal;
    require(chorale_comm_init_mpi(MPI_COMM_WORLD, &config, &comm));

    int version = chorale_version();
    snprintf(note, NOTE_BYTES, "Chorale %d.%d.%d", version / 10000, version / 100 % 100,
             version % 100);
}

static void make_call(const struct call *call)
{
    require(call->collective->chorale(call, comm));
}

static void poll_comm(void)
{
    require(chorale_comm_status(comm));
}

static void abort_comm(void)
{
    chorale_comm_abort(comm);
}

static void close_comm(void)
{
    chorale_comm *closing = comm;
    comm = NULL; /* a failed destroy frees it too */
    require(chorale_comm_destroy(closing));
}

void contender_chorale_transports(char *list, size_t list_bytes)
{
    const char *seen[16];
    size_t count = 0;
    snprintf(list, list_bytes, "self");
    for (int peer = 0; peer < job.size && count < LENGTH(seen); peer++) {
        if (peer == job.rank)
            continue;
        require(chorale_comm_transport(comm, peer, &seen[count]));
        size_t first = 0;
        while (strcmp(seen[first], seen[count]) != 0)
            first++;
        if (first < count)
            continue;
        size_t used = count ? strlen(list) : 0;
        snprintf(list + used, list_bytes - used, "%s%s", count ? "," : "", seen[count]);
        count++;
    }
}

const struct contender contender_chorale = {
    .name = "chorale",
    .can_be_captured = true,
    .open = open_comm,
    .call = make_call,
    .poll = poll_comm,
    .abort = abort_comm,
    .close = close_comm,
};
