/* Choosing and making the links between nodes. */
#include <chorale_mpi.h>
#include <dirent.h>
#include <sys/stat.h>

#include "test/ranks/batch.h"
#include "test/ranks/cases.h"

static int count_sockets(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        die("cannot list the descriptors");
    struct stat facts;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += fstatat(dirfd(folder), entry->d_name, &facts, 0) == 0 && S_ISSOCK(facts.st_mode);
    closedir(folder);
    return count;
}

/* A rank listens on two sockets, and has two for each neighbour in the failure ring and, for a
 * while, for each rank of its node. Rank 0 is left out, because its
 * rendezvous server may still have sockets open. */
static void start_up_opens_no_mesh_of_sockets(struct team *team)
{
    if (!team_disconnect(team))
        return;
    chorale_config config = team_config(team);
    int before = count_sockets();
    int peers = 0;
    for (int rank = 0; rank < team->size; rank++)
        peers += rank != team->rank &&
                 (team->node_of[rank] == team->node_of[team->rank] ||
                  rank == team_neighbour(team, 1) || rank == team_neighbour(team, -1));
    if (team_connect(team, &config, 0) && team->rank != 0)
        expect(count_sockets() - before <= 2 + 2 * peers, "%d sockets were opened",
               count_sockets() - before);
}

static void linking_all_ranks_takes_two_sockets_for_each(struct team *team)
{
    chorale_config config = team_config(team);
    if (!team_reconnect(team, &config))
        return;
    int before = count_sockets();
    batch_add((struct call){.kind = ALLTOALLV, .type = CHORALE_UINT8, .count = 100});
    batch_run();
    int added = count_sockets() - before;
    expect(added <= 2 * team->size, "%d sockets were opened for %d ranks", added, team->size);
}

/* Each size takes another kind of link. */
static void links_to_one_peer_share_their_sockets(struct team *team)
{
    static const size_t counts[] = {1, 10000, 100000};
    if (team->size != 2 || team->node_of[0] == team->node_of[1]) {
        skip("it is for two ranks on two nodes");
        return;
    }
    int before = 0;
    for (int i = 0; i < LENGTH(counts); i++) {
        batch_add((struct call){.kind = ALLTOALL, .type = CHORALE_UINT8, .count = counts[i]});
        batch_add((struct call){.kind = ALLREDUCE, .type = CHORALE_INT32, .count = counts[i]});
        batch_add((struct call){.kind = RING, .type = CHORALE_INT32, .count = counts[i]});
        batch_run();
        wait_for_ranks(team->mpi);
        before = i ? before : count_sockets();
    }
    expect(count_sockets() <= before, "the sockets went from %d to %d", before, count_sockets());
}

static void mpi_transport_names_a_low_thread_level(struct team *team)
{
    int level;
    MPI_Query_thread(&level);
    if (level == MPI_THREAD_MULTIPLE) {
        skip("MPI has been started with MPI_THREAD_MULTIPLE");
        return;
    }
    chorale_config config = team_config(team);
    config.transports = "mpi";
    if (expect_status(chorale_comm_init_mpi(team->mpi, &config, &team->comms[1]),
                      CHORALE_ERR_UNAVAILABLE, "asking for mpi"))
        expect(error_mentions("MPI_THREAD_FUNNELED") && error_mentions("MPI_THREAD_MULTIPLE"),
               "the message is \"%s\"", chorale_last_error());
}

const struct rank_case network_cases[] = {
    CASE(start_up_opens_no_mesh_of_sockets, SCALE, 2),
    CASE(linking_all_ranks_takes_two_sockets_for_each, SCALE, 2),
    CASE(links_to_one_peer_share_their_sockets, INTERFACE, 2),
    CASE(mpi_transport_names_a_low_thread_level, INTERFACE, 2),
    {0},
};
