#include "test/ranks/team.h"

#include <chorale_mpi.h>
#include <string.h>

#include "test/harness/clock.h"
#include "test/ranks/environment.h"

/* Longer than a run's CHORALE_TIMEOUT, so that the library gets to explain a hang. */
#define STREAM_LIMIT_S 45

#define LIGHT_ROUNDS 20
#define LIGHT_BYTES (2 * MIB)

bool team_open(const struct layout *layout, struct device *device, bool light, bool real_nodes,
               struct team *team)
{
    *team = (struct team){
        .layout = layout,
        .device = device,
        .size = (int)strlen(layout->nodes),
        .fakes_nodes = !real_nodes && strchr(layout->nodes, 'b'),
        .light = light,
        .rounds = light ? LIGHT_ROUNDS : layout->rounds,
        .max_bytes = light && layout->max_bytes > LIGHT_BYTES ? LIGHT_BYTES : layout->max_bytes,
    };
    MPI_Comm_rank(MPI_COMM_WORLD, &team->rank);
    bool member = team->rank < team->size;
    MPI_Comm_split(MPI_COMM_WORLD, member ? 0 : MPI_UNDEFINED, team->rank, &team->mpi);
    if (!member)
        return false;

    for (int rank = 0; rank < team->size; rank++)
        team->node_of[rank] = layout->nodes[rank] - 'a';
    if (team->fakes_nodes)
        environment_push("CHORALE_NODE", (char[]){layout->nodes[team->rank], '\0'});
    if (layout->topics & MULTICAST) /* the model would seldom choose the switch on one GPU */
        environment_push("CHORALE_MULTICAST_BYTES", "0");
    for (const struct setting *setting = layout->settings; setting && setting->name; setting++)
        environment_push(setting->name, setting->value);
    return true;
}

void team_close(struct team *team)
{
    const struct layout *layout = team->layout;
    for (const struct setting *setting = layout->settings; setting && setting->name; setting++)
        environment_pop();
    if (layout->topics & MULTICAST)
        environment_pop();
    if (team->fakes_nodes)
        environment_pop();
    MPI_Comm_free(&team->mpi);
}

int team_neighbour(const struct team *team, int distance)
{
    return (team->rank + distance % team->size + team->size) % team->size;
}

bool team_is_ok(const struct team *team)
{
    return !any_rank(team->mpi, case_failed());
}

chorale_config team_config(const struct team *team)
{
    chorale_config config = CHORALE_CONFIG_INIT;
    config.device = team->device->ordinal;
    config.transports = team->layout->transports;
    return config;
}

struct caller team_caller(const struct team *team, const struct call *call)
{
    return (struct caller){team->device, team->comms[call->comm], team->rank, team->size,
                           team->node_of};
}

bool team_connect(struct team *team, const chorale_config *config, int comm)
{
    WITH_COUNTING(false, EXPECT_OK(chorale_comm_init_mpi(team->mpi, config, &team->comms[comm])));
    return team_is_ok(team);
}

static chorale_status first_failure(const struct team *team)
{
    chorale_status status = CHORALE_OK;
    for (int i = 0; i < COMMS && status == CHORALE_OK; i++)
        if (team->comms[i])
            status = chorale_comm_status(team->comms[i]);
    return status;
}

static chorale_status wait_for_streams(const struct team *team)
{
    for (double start_s = now_s(); !team->device->streams_are_idle(); poll_pause(start_s)) {
        chorale_status status = first_failure(team);
        if (status != CHORALE_OK)
            return status;
        if (!expect(now_s() < start_s + STREAM_LIMIT_S, "a stream is still busy after %d s",
                    STREAM_LIMIT_S))
            return CHORALE_ERR_TIMEOUT;
    }
    return CHORALE_OK;
}

bool team_disconnect(struct team *team)
{
    bool was_counting = set_counting(false);
    bool has_failed = any_rank(team->mpi, case_failed() || first_failure(team) != CHORALE_OK);
    for (int i = 0; i < COMMS; i++) {
        if (has_failed)
            EXPECT_OK(chorale_comm_abort(team->comms[i]));
        else
            EXPECT_OK(chorale_comm_destroy(team->comms[i]));
        team->comms[i] = NULL;
    }
    wait_for_streams(team);
    set_counting(was_counting);
    return team_is_ok(team);
}

bool team_reconnect(struct team *team, const chorale_config *config)
{
    return team_disconnect(team) && team_connect(team, config, 0);
}

chorale_status team_wait(const struct team *team)
{
    chorale_status status = CHORALE_OK;
    for (int i = 0; i < COMMS && status == CHORALE_OK; i++)
        if (team->comms[i])
            status = chorale_comm_sync(team->comms[i]);
    return status == CHORALE_OK ? wait_for_streams(team) : status;
}
