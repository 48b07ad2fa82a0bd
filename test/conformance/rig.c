#include "test/conformance/rig.h"

#include <string.h>

#include "collectives/frontends/mpi/carrier.h"
#include "test/ranks/verdict.h"
#include "test/ranks/wait.h"
#include "transports/setup/select.h"

#define PATIENCE_S 30
#define GUARD_BYTES 64

static char wanted[RIG_BOX_BYTES], got[RIG_BOX_BYTES];

static chorale_status start(struct rig *rig, const struct settings *settings,
                            const struct unique_id *unique_id)
{
    const struct transport *allowed[] = {rig->transport, NULL};
    struct link_needs needs = {RIG_BOX_BYTES, RIG_SLOTS, .least_depth = 1};
    chorale_status status = job_open(unique_id, rig->rank, rig->size, settings, -1, &rig->job);
    if (status == CHORALE_OK)
        status = job_start(&rig->job, "", 0);
    if (status == CHORALE_OK)
        status = links_open(&rig->job, rig->device, allowed, &rig->carrier_ref, needs, &rig->links);
    if (status == CHORALE_OK)
        return rendezvous_finish(&rig->job.rendezvous);
    return rendezvous_quit(&rig->job.rendezvous, status);
}

bool rig_open(struct rig *rig)
{
    int rank, size;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    *rig = (struct rig){.transport = rig->transport,
                        .device = rig->device,
                        .rank = rank,
                        .size = size,
                        .next = (rank + 1) % size,
                        .previous = (rank + size - 1) % size,
                        .is_open = true,
                        .carrier_ref.address = rank};
    struct settings settings;
    struct unique_id unique_id = {0};
    EXPECT_OK(settings_load(&settings));
    text_append(settings.transports, sizeof settings.transports, "%s", rig->transport->name);
    EXPECT_OK(carrier_open(MPI_COMM_WORLD, true, &rig->carrier_ref.carrier));
    if (rank == 0)
        EXPECT_OK(rendezvous_server_start(&settings, &unique_id));
    MPI_Bcast(&unique_id, sizeof unique_id, MPI_BYTE, 0, MPI_COMM_WORLD);
    EXPECT_OK(start(rig, &settings, &unique_id));
    return !any_rank(MPI_COMM_WORLD, verdict_failed());
}

void rig_flush(struct rig *rig)
{
    links_flush(&rig->links, NEVER);
    EXPECT_OK(fault_report(&rig->job.fault));
}

void rig_close(struct rig *rig)
{
    if (!rig->is_open)
        return;
    links_close(&rig->links);
    job_close(&rig->job);
    rig->is_open = false;
}

static void copy(const struct rig *rig, const void *from, size_t bytes, void *to)
{
    EXPECT_OK(rig->device->ops->copy(rig->device, from, bytes, to));
}

static void make_bytes(uint32_t sender, struct piece piece)
{
    size_t period = min_u64(piece.bytes, 4099);
    for (size_t i = 0; i < period; i++)
        wanted[i] = (char)(1 + (i * 7 + piece.value * 13 + piece.offset + sender) % 255);
    for (size_t done = period; done < piece.bytes; done *= 2)
        memcpy(wanted + done, wanted, min_u64(done, piece.bytes - done));
}

void rig_put(struct rig *rig, uint32_t peer, struct piece piece)
{
    struct chorale_link link;
    if (verdict_failed() || !EXPECT_OK(links_get(&rig->links, peer, &link)))
        return;
    uint64_t *semaphore = (uint64_t *)(link.outbox + piece.offset);
    make_bytes(rig->rank, piece);
    copy(rig, wanted, piece.bytes, semaphore + 1);
    chorale_semaphore_fence();
    if (!link.posted) {
        copy(rig, &piece.value, sizeof piece.value, semaphore);
        return;
    }
    net_lock(rig->links.net);
    net_post(rig->links.net, &(struct chorale_notice){semaphore, piece.value, piece.bytes, peer});
    net_unlock(rig->links.net);
}

uint64_t rig_read(struct rig *rig, uint32_t peer, size_t offset)
{
    struct chorale_link link;
    uint64_t value = 0;
    if (!EXPECT_OK(links_get(&rig->links, peer, &link)))
        return 0;
    if (link.posted) {
        net_lock(rig->links.net);
        net_progress(rig->links.net);
        net_unlock(rig->links.net);
    }
    copy(rig, link.inbox + offset, sizeof value, &value);
    chorale_semaphore_fence();
    return value;
}

bool rig_may_wait(struct rig *rig, double start_s, const char *what)
{
    nap(start_s);
    return !verdict_failed() && EXPECT_OK(fault_report(&rig->job.fault)) &&
           expect(now_s() < start_s + PATIENCE_S, "%s did not come in %d s", what, PATIENCE_S);
}

void rig_expect(struct rig *rig, uint32_t peer, struct piece piece)
{
    struct chorale_link link;
    make_bytes(peer, piece);
    memset(wanted + piece.bytes, 0, GUARD_BYTES);
    for (double start_s = now_s(); rig_read(rig, peer, piece.offset) != piece.value;)
        if (!rig_may_wait(rig, start_s, "a signal"))
            return;
    EXPECT_OK(links_get(&rig->links, peer, &link));
    /* The end first, as it is the likeliest to be late. */
    size_t head = piece.bytes - min_u64(piece.bytes, GUARD_BYTES);
    const char *data = link.inbox + piece.offset + sizeof piece.value;
    copy(rig, data + head, piece.bytes - head + GUARD_BYTES, got + head);
    copy(rig, data, head, got);
    expect(memcmp(got, wanted, piece.bytes + GUARD_BYTES) == 0,
           "the %u bytes of signal %ju from rank %u are wrong, or spill", piece.bytes,
           (uintmax_t)piece.value, peer);
}
