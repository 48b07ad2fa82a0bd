/* A team is the ranks of one layout, with their Chorale communicator and an MPI one to keep them in
 * step. */
#ifndef TEST_RANKS_TEAM_H
#define TEST_RANKS_TEAM_H

#include <chorale.h>

#include "test/harness/call.h"
#include "test/harness/mpi_driver.h"
#include "test/ranks/layout.h"

#define COMMS 2

struct team {
    const struct layout *layout;
    struct device *device;
    MPI_Comm mpi;
    int rank, size;
    int node_of[MAX_RANKS];
    bool fakes_nodes; /* with CHORALE_NODE */

    bool light; /* cases try fewer variants, and `rounds` and `max_bytes` are reduced */
    int rounds;
    size_t max_bytes;

    /* Most cases use only the first. Whoever frees one sets it to NULL. */
    chorale_comm *comms[COMMS];
};

/* Collective over MPI_COMM_WORLD, whose first ranks form the team. Returns false on the others. */
bool team_open(const struct layout *layout, struct device *device, bool light, bool real_nodes,
               struct team *team);
void team_close(struct team *team);

/* The rank `distance` places after this one in a ring. */
int team_neighbour(const struct team *team, int distance);

/* A barrier that returns whether the case has passed so far on all of them. */
bool team_is_ok(const struct team *team);

chorale_config team_config(const struct team *team);

/* This rank, on the communicator that `call` names. */
struct caller team_caller(const struct team *team, const struct call *call);

/* Collective, and all return team_is_ok(). Disconnecting destroys healthy communicators, aborts
 * any others, and waits for the streams to drain. Reconnecting disconnects first. */
bool team_connect(struct team *team, const chorale_config *config, int comm);
bool team_disconnect(struct team *team);
bool team_reconnect(struct team *team, const chorale_config *config);

/* Waits for the calls so far and for the streams, or for a failure, which would hold a stream. */
chorale_status team_wait(const struct team *team);

#endif
