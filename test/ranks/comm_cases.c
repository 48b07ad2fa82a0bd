/* Making, querying and destroying communicators. */
#include <chorale_mpi.h>
#include <string.h>

#include "test/ranks/cases.h"
#include "test/ranks/environment.h"

static void expect_number(const struct team *team, const char *what,
                          chorale_status (*query)(const chorale_comm *, int *), int wanted)
{
    int got = -100;
    if (expect_status(query(team->comms[0], &got), CHORALE_OK, what))
        expect(got == wanted, "%s is %d, not %d", what, got, wanted);
}

static void comm_knows_its_place(struct team *team)
{
    int node_rank = 0;
    for (int rank = 0; rank < team->rank; rank++)
        node_rank += team->node_of[rank] == team->node_of[team->rank];
    expect_number(team, "the rank", chorale_comm_rank, team->rank);
    expect_number(team, "the size", chorale_comm_size, team->size);
    expect_number(team, "the rank on the node", chorale_comm_node_rank, node_rank);
    expect_number(team, "the device", chorale_comm_device, team->device->ordinal);
}

static void comm_uses_the_chosen_transports(struct team *team)
{
    for (int peer = 0; peer < team->size; peer++) {
        bool near =
            team->node_of[peer] == team->node_of[team->rank] || team->layout->topics & FABRIC;
        const char *wanted = peer == team->rank ? "self"
                             : near             ? team->layout->transports
                                                : strrchr(team->layout->transports, ',') + 1;
        size_t length = strcspn(wanted, ",");
        const char *got = "";
        if (EXPECT_OK(chorale_comm_transport(team->comms[0], peer, &got)))
            expect(strlen(got) == length && strncmp(got, wanted, length) == 0,
                   "rank %d is reached by %s, not %.*s", peer, got, (int)length, wanted);
    }
}

static void comm_takes_transports_from_the_environment(struct team *team)
{
    chorale_config config = team_config(team);
    config.transports = NULL;
    environment_push("CHORALE_TRANSPORT", team->layout->transports);
    if (team_reconnect(team, &config))
        comm_uses_the_chosen_transports(team);
    environment_pop();
}

static void comm_needs_no_config(struct team *team)
{
    if (!team_reconnect(team, NULL))
        return;
    expect_number(team, "the rank", chorale_comm_rank, team->rank);
    if (team->device->ordinal != CHORALE_DEVICE_HOST)
        expect_number(team, "the device", chorale_comm_device, team->device->ordinal);
    team_disconnect(team);
}

static void comm_outlives_its_mpi_communicator(struct team *team)
{
    if (!team_disconnect(team))
        return;
    chorale_config config = team_config(team);
    MPI_Comm copy;
    MPI_Comm_dup(team->mpi, &copy);
    EXPECT_OK(chorale_comm_init_mpi(copy, &config, &team->comms[0]));
    MPI_Comm_free(&copy);
    expect_usable();
}

static void expect_join_refused(const chorale_id *id, int rank, int size,
                                const chorale_config *config, const char *argument)
{
    chorale_comm *comm = (chorale_comm *)&comm;
    chorale_status status = chorale_comm_init_id(id, rank, size, config, &comm);
    if (expect_status(status, CHORALE_ERR_ARGUMENT, argument))
        expect_mention(argument);
    expect(comm == NULL, "a bad %s left the communicator set", argument);
}

/* MPI only carries the id's bytes here. Any rank may have made them. */
static void comm_is_made_from_an_id(struct team *team)
{
    chorale_id id = {0};
    int maker = team->size - 1;
    if (team->rank == maker)
        EXPECT_OK(chorale_id_create(&id));
    if (!team_disconnect(team))
        return;
    MPI_Bcast(&id, sizeof id, MPI_BYTE, maker, team->mpi);

    chorale_config config = team_config(team);
    expect_join_refused(NULL, team->rank, team->size, &config, "id");
    expect_join_refused(&id, -1, team->size, &config, "rank");
    expect_join_refused(&id, team->size, team->size, &config, "rank");
    expect_join_refused(&id, 0, 0, &config, "size");

    if (EXPECT_OK(chorale_comm_init_id(&id, team->rank, team->size, &config, &team->comms[0])))
        comm_knows_its_place(team);
    expect_usable();
}

static void destroy_delivers_what_was_sent(struct team *team)
{
    int last = team->size - 1;
    struct call call = {.type = CHORALE_UINT8, .peer = last - team->rank, .count = 100 * KIB};
    call.kind = team->rank == 0 ? SEND : RECV;
    call.delay_s = team->rank == 0 ? 0 : 0.05;
    if (team->rank == 0 || team->rank == last)
        batch_add(call);
    if (!batch_load())
        return;
    batch_make_all();
    if (team->rank == 0) {
        EXPECT_OK(chorale_comm_destroy(team->comms[0]));
        team->comms[0] = NULL;
    }
    batch_finish();
    team_disconnect(team);
}

const struct rank_case comm_cases[] = {
    CASE(comm_knows_its_place, DATA, 1),
    CASE(comm_uses_the_chosen_transports, DATA, 1),
    CASE(comm_takes_transports_from_the_environment, INTERFACE, 2),
    CASE(comm_needs_no_config, INTERFACE, 1),
    CASE(comm_outlives_its_mpi_communicator, INTERFACE, 1),
    CASE(comm_is_made_from_an_id, INTERFACE, 1),
    CASE(destroy_delivers_what_was_sent, INTERFACE, 2),
    {0},
};
