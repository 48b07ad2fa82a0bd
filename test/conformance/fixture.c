#include "test/conformance/fixture.h"

#include <string.h>

#include "bootstrap/control/start.h"
#include "bootstrap/rendezvous/server.h"
#include "collectives/frontends/mpi/carrier.h"
#include "test/harness/clock.h"
#include "transports/setup/select.h"

#define WAIT_LIMIT_S 30
#define GUARD_BYTES 64

static char wanted[FIXTURE_BOX_BYTES], got[FIXTURE_BOX_BYTES];

static chorale_status start(struct fixture *fixture, const struct settings *settings,
                            const struct unique_id *unique_id)
{
    struct job *job = &fixture->job;
    fixture->allowed[0] = fixture->transport;
    struct link_needs needs = {
        FIXTURE_BOX_BYTES, .net_boxes[0] = {.bytes = FIXTURE_BOX_BYTES, .slots = FIXTURE_SLOTS},
        .net_boxes[1] = {.bytes = MIB, .slots = FIXTURE_SLOTS},
        .net_boxes[FIXTURE_HOST_KIND] = {MIB, FIXTURE_SLOTS, .stays_in_host_memory = true}};
    job_init(settings, NULL, job);
    chorale_status status = job_enter(job, unique_id, fixture->rank, fixture->size);
    if (status == CHORALE_OK)
        status = job_join(job, "", 0);
    if (status == CHORALE_OK)
        status = links_open(job, fixture->device, fixture->allowed, &fixture->carrier_ref, needs,
                            NULL, &fixture->links);
    if (status == CHORALE_OK)
        status = job_finish_start(job);
    return status == CHORALE_OK ? status : job_quit(job, status);
}

bool fixture_open(struct fixture *fixture)
{
    int rank, size;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    *fixture = (struct fixture){.transport = fixture->transport,
                                .device = fixture->device,
                                .rank = rank,
                                .size = size,
                                .next = (rank + 1) % size,
                                .previous = (rank + size - 1) % size,
                                .is_open = true,
                                .carrier_ref.address = rank};
    struct settings settings;
    struct unique_id unique_id = {0};
    EXPECT_OK(settings_load(&settings));
    text_append(settings.transports, sizeof settings.transports, "%s", fixture->transport->name);
    EXPECT_OK(carrier_open(MPI_COMM_WORLD, true, &fixture->carrier_ref.carrier));
    if (rank == 0)
        EXPECT_OK(rendezvous_server_start(&settings, &unique_id));
    MPI_Bcast(&unique_id, sizeof unique_id, MPI_BYTE, 0, MPI_COMM_WORLD);
    EXPECT_OK(start(fixture, &settings, &unique_id));
    return !any_rank(MPI_COMM_WORLD, case_failed());
}

void fixture_flush(struct fixture *fixture)
{
    links_flush(&fixture->links, NEVER);
    EXPECT_OK(fault_report(&fixture->job.fault));
}

void fixture_close(struct fixture *fixture)
{
    if (!fixture->is_open)
        return;
    links_close(&fixture->links);
    job_close(&fixture->job);
    fixture->is_open = false;
}

static void copy(const struct fixture *fixture, const void *from, size_t bytes, void *to)
{
    EXPECT_OK(fixture->device->ops->copy(fixture->device, from, bytes, to));
}

static void make_bytes(uint32_t sender, struct piece piece)
{
    size_t period = min_u64(piece.bytes, 4099);
    for (size_t i = 0; i < period; i++)
        wanted[i] = (char)(1 + (i * 7 + piece.value * 13 + piece.offset + sender) % 255);
    for (size_t done = period; done < piece.bytes; done *= 2)
        memcpy(wanted + done, wanted, min_u64(done, piece.bytes - done));
}

void fixture_queue(struct fixture *fixture, uint32_t peer, struct piece piece)
{
    struct chorale_link link;
    if (case_failed() || !EXPECT_OK(links_get(&fixture->links, peer, fixture->kind, &link)))
        return;
    uint64_t *semaphore = (uint64_t *)(link.outbox + piece.offset);
    make_bytes(fixture->rank, piece);
    copy(fixture, wanted, piece.bytes, semaphore + 1);
    chorale_semaphore_fence();
    if (!chorale_link_is_network(&link)) {
        copy(fixture, &piece.value, sizeof piece.value, semaphore);
        return;
    }
    net_post(fixture->links.net,
             &(struct chorale_notice){semaphore, piece.value, piece.bytes, link.posted_to});
}

void fixture_put(struct fixture *fixture, uint32_t peer, struct piece piece)
{
    struct net *net = fixture->links.net;
    if (net)
        net_lock(net);
    fixture_queue(fixture, peer, piece);
    if (net)
        net_unlock(net);
}

uint64_t fixture_read(struct fixture *fixture, uint32_t peer, size_t offset)
{
    struct chorale_link link;
    uint64_t value = 0;
    if (!EXPECT_OK(links_get(&fixture->links, peer, fixture->kind, &link)))
        return 0;
    if (chorale_link_is_network(&link)) {
        net_lock(fixture->links.net);
        net_progress(fixture->links.net);
        net_unlock(fixture->links.net);
    }
    copy(fixture, link.inbox + offset, sizeof value, &value);
    chorale_semaphore_fence();
    return value;
}

bool fixture_may_wait(struct fixture *fixture, double start_s, const char *what)
{
    poll_pause(start_s);
    return !case_failed() && EXPECT_OK(fault_report(&fixture->job.fault)) &&
           expect(now_s() < start_s + WAIT_LIMIT_S, "%s did not come in %d s", what, WAIT_LIMIT_S);
}

void fixture_expect(struct fixture *fixture, uint32_t peer, struct piece piece)
{
    struct chorale_link link;
    make_bytes(peer, piece);
    memset(wanted + piece.bytes, 0, GUARD_BYTES);
    for (double start_s = now_s(); fixture_read(fixture, peer, piece.offset) != piece.value;)
        if (!fixture_may_wait(fixture, start_s, "a signal"))
            return;
    EXPECT_OK(links_get(&fixture->links, peer, fixture->kind, &link));
    /* The end first, as it is the likeliest to be late. */
    size_t head = piece.bytes - min_u64(piece.bytes, GUARD_BYTES);
    const char *data = link.inbox + piece.offset + sizeof piece.value;
    copy(fixture, data + head, piece.bytes - head + GUARD_BYTES, got + head);
    copy(fixture, data, head, got);
    expect(memcmp(got, wanted, piece.bytes + GUARD_BYTES) == 0,
           "the %u bytes of signal %ju from rank %u are wrong, or spill", piece.bytes,
           (uintmax_t)piece.value, peer);
}
