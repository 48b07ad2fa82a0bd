#include "test/ranks/mesh.h"

#include <stdlib.h>
#include <string.h>

#include "test/harness/clock.h"

void mesh_allocate(struct team *team, enum mesh_memory kind, size_t data_bytes, struct mesh *mesh)
{
    const struct device *device = team->device;
    *mesh = (struct mesh){team, kind == MESH_SHARED || (kind != MESH_ORDINARY && team->rank),
                          .bytes = round_up(SEMAPHORES_BYTES + data_bytes, 2 * MIB)};
    void *memory = mesh->is_shared ? NULL : device->allocate(mesh->bytes);
    if (!memory && chorale_mem_alloc(device->memory_kind, device->ordinal, mesh->bytes, &memory))
        die("%s", chorale_last_error());
    char *image = memset(malloc(mesh->bytes), POISON, mesh->bytes);
    device->copy_now(mesh->memory = memory, memset(image, 0, SEMAPHORES_BYTES), mesh->bytes);
    free(image);
}

/* Each rank opens its channels in another order, since an opening must not wait for the peer. */
void mesh_open(struct mesh *mesh, unsigned flags)
{
    for (int distance = 0; distance < mesh->team->size; distance++) {
        int peer = team_neighbour(mesh->team, distance);
        EXPECT_OK(chorale_channel_open(mesh->memory, mesh->bytes, peer, flags, mesh->team->comms[0],
                                       &mesh->channels[peer]));
    }
}

void mesh_close(struct mesh *mesh)
{
    struct team *team = mesh->team;
    bool is_healthy = team->comms[0] && chorale_comm_status(team->comms[0]) == CHORALE_OK;
    if (any_rank(team->mpi, case_failed() || !is_healthy))
        team_disconnect(team);
    for (int peer = 0; team->comms[0] && peer < team->size; peer++)
        EXPECT_OK(chorale_channel_close(mesh->channels[peer]));
    wait_for_ranks(team->mpi);
    if (mesh->is_shared)
        EXPECT_OK(chorale_mem_free(mesh->memory));
    else
        team->device->release(mesh->memory, mesh->bytes);
}

static char *pattern_make(size_t bytes, int seed)
{
    char *image = malloc(bytes + 1);
    for (size_t i = 0; i < bytes && i < PERIOD; i++)
        image[i] = (char)(i * 7 + i / 256 + (size_t)seed * 13);
    for (size_t done = PERIOD; done < bytes; done *= 2)
        memcpy(image + done, image, min_u64(done, bytes - done));
    image[bytes] = (char)POISON;
    return image;
}

void pattern_write(const struct team *team, char *memory, size_t bytes, int seed)
{
    char *image = pattern_make(bytes, seed);
    team->device->copy_now(memory, image, bytes + 1);
    free(image);
}

void pattern_expect(const struct team *team, const char *memory, size_t bytes, int seed)
{
    char *wanted = pattern_make(bytes, seed), *got = malloc(bytes + 1);
    team->device->copy_now(got, memory, bytes + 1);
    expect(memcmp(got, wanted, bytes + 1) == 0, "the %zu bytes of pattern %d are wrong", bytes,
           seed);
    free(wanted);
    free(got);
}

size_t bytes_between(int from, int to, int round)
{
    static const size_t sizes[] = {1, LARGE_BYTES, 0, 256 * KIB, 1003, 256 * KIB + 1, 16};
    return sizes[(from * 3 + to + round * 2) % LENGTH(sizes)];
}

void parts_load(const struct mesh *mesh, int round)
{
    const struct team *team = mesh->team;
    int rank = team->rank, size = team->size;
    for (int peer = 0; peer < size; peer++) {
        pattern_write(team, mesh->memory + part_of(peer), bytes_between(peer, rank, round), -1);
        pattern_write(team, mesh->memory + part_of(size + peer), bytes_between(rank, peer, round),
                      rank * size + peer + round);
    }
}

void parts_expect(const struct mesh *mesh, int round)
{
    const struct team *team = mesh->team;
    for (int peer = 0; peer < team->size; peer++)
        pattern_expect(team, mesh->memory + part_of(peer), bytes_between(peer, team->rank, round),
                       peer * team->size + team->rank + round);
}
