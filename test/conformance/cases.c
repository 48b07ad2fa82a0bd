/* What every transport promises about the bytes and semaphores of its links. */
#include "test/conformance/fixture.h"
#include "test/harness/clock.h"
#include "test/support/process.h"
#include "transports/core/net_state.h"

#define CREDIT_OFFSET (FIXTURE_BOX_BYTES - 256)

static void exchange_credits(struct fixture *fixture, uint64_t value)
{
    struct piece credit = {CREDIT_OFFSET, value, 0};
    fixture_put(fixture, fixture->previous, credit);
    fixture_expect(fixture, fixture->next, credit);
}

/* The sizes grow, so the bytes after each piece are still zero. */
static void bytes_come_before_their_signal(struct fixture *fixture)
{
    static const uint32_t sizes[] = {1,    7,     8,       24,          4095,    8192,
                                     8193, 65537, MIB + 3, 8 * MIB + 1, 17 * MIB};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        struct piece piece = {128 - 8, i + 1, sizes[i]};
        fixture_put(fixture, fixture->next, piece);
        fixture_expect(fixture, fixture->previous, piece);
        exchange_credits(fixture, i + 1);
    }
}

static struct piece slot_piece(uint32_t slot, uint64_t lap)
{
    return (struct piece){slot * 16 * KIB, lap, 1 + slot * 61 % 12000};
}

static void a_full_queue_to_every_peer_loses_nothing(struct fixture *fixture)
{
    for (uint64_t lap = 1; lap <= 2; lap++) {
        for (uint32_t slot = 0; slot < FIXTURE_SLOTS; slot++) {
            for (uint32_t step = 1; step < fixture->size; step++) {
                uint32_t peer = (fixture->rank + step) % fixture->size;
                fixture_put(fixture, peer, slot_piece(slot, lap));
                fixture_put(fixture, peer,
                            (struct piece){CREDIT_OFFSET, lap * FIXTURE_SLOTS + slot, 0});
            }
        }
        for (uint32_t step = 1; step < fixture->size; step++) {
            uint32_t peer = (fixture->rank + step) % fixture->size;
            for (uint32_t slot = FIXTURE_SLOTS; slot--;)
                fixture_expect(fixture, peer, slot_piece(slot, lap));
            fixture_expect(fixture, peer,
                           (struct piece){CREDIT_OFFSET, (lap + 1) * FIXTURE_SLOTS - 1, 0});
        }
        fixture_flush(fixture);
        wait_for_ranks(MPI_COMM_WORLD);
    }
}

static void a_link_in_host_memory_works_beside_the_others(struct fixture *fixture)
{
    for (uint32_t slot = 0; slot < 16; slot++) {
        struct piece piece = {slot * KIB, 1, 1 + slot * 40};
        fixture->kind = slot % 2 ? FIXTURE_HOST_KIND : 0;
        fixture_put(fixture, fixture->next, piece);
        fixture_expect(fixture, fixture->previous, piece);
    }
    const struct net_conn *conn =
        fixture->links.net->ctx.conns[net_link_number(fixture->next, FIXTURE_HOST_KIND)];
    bool has_proxy = !fixture->links.net->ctx.nic_routes;
    expect(conn && (conn->memory_kind == MEMORY_HOST) == has_proxy,
           "its boxes are in the wrong memory");
}

static void credits_never_go_back(struct fixture *fixture)
{
    uint64_t seen = 0;
    for (uint64_t lap = 1; lap <= 8; lap++) {
        for (uint64_t i = 1; i <= FIXTURE_SLOTS; i++)
            fixture_put(fixture, fixture->next,
                        (struct piece){0, (lap - 1) * FIXTURE_SLOTS + i, 0});
        for (double start_s = now_s();
             seen < lap * FIXTURE_SLOTS && fixture_may_wait(fixture, start_s, "a credit");) {
            uint64_t value = fixture_read(fixture, fixture->previous, 0);
            expect(value >= seen, "%ju came after %ju", (uintmax_t)value, (uintmax_t)seen);
            seen = value;
        }
        exchange_credits(fixture, lap);
    }
}

/* The piece is too large for a socket's buffers, and the receiver reads only once the sender has
 * left. */
static void delivery_needs_no_call_from_the_peer(struct fixture *fixture)
{
    struct piece piece = {0, 1, 12 * MIB};
    if (fixture->rank == 0) {
        fixture_put(fixture, fixture->size - 1, piece);
        fixture_flush(fixture);
        fixture_close(fixture);
    }
    wait_for_ranks(MPI_COMM_WORLD);
    if (fixture->rank == fixture->size - 1)
        fixture_expect(fixture, 0, piece);
}

static void let_rank_0_leave(struct fixture *fixture)
{
    exchange_credits(fixture, 1);
    fixture_flush(fixture);
    wait_for_ranks(MPI_COMM_WORLD);
    if (fixture->rank == 0)
        fixture_close(fixture);
    wait_for_ranks(MPI_COMM_WORLD);
}

static void credits_for_a_peer_that_left_do_no_harm(struct fixture *fixture)
{
    let_rank_0_leave(fixture);
    for (uint64_t value = 2; fixture->rank && value < 6; value++) {
        fixture_put(fixture, 0, (struct piece){CREDIT_OFFSET, value, 0});
        fixture_flush(fixture);
        sleep_s(0.4); /* in all, longer than the grace period of a broken link */
    }
}

static void bytes_for_a_peer_that_left_fail_naming_it(struct fixture *fixture)
{
    let_rank_0_leave(fixture);
    for (uint32_t slot = 0; fixture->rank == 1 && slot < 100 && !fault_status(&fixture->job.fault);
         slot++) {
        fixture_put(fixture, 0, slot_piece(slot, 1));
        links_flush(&fixture->links, NEVER);
        sleep_s(0.02);
    }
    if (fixture->rank == 1 &&
        expect_status(fault_report(&fixture->job.fault), CHORALE_ERR_PEER, "sending"))
        expect_rank_mention(0);
    wait_for_ranks(MPI_COMM_WORLD);
    fixture_close(fixture);
}

static void closing_after_the_peer_frees_the_boxes(struct fixture *fixture)
{
    struct chorale_link link;
    struct piece piece = {0, 1, 8};
    link.inbox = NULL;
    if (fixture->rank == 1 && EXPECT_OK(links_get(&fixture->links, 0, 0, &link))) {
        fixture_put(fixture, 0, piece);
        fixture_read(fixture, 0, 0);
    }
    if (fixture->rank == 0) {
        fixture_expect(fixture, 1, piece);
        fixture_flush(fixture);
        fixture_close(fixture);
    }
    wait_for_ranks(MPI_COMM_WORLD);
    if (fixture->rank != 1 || case_failed())
        return;
    fixture_flush(fixture);
    fixture_close(fixture);
    expect(!host_can_read(link.inbox), "the inbox is still there");
}

static int count_resources(void)
{
    return process_count_fds() + process_count_threads();
}

static void closing_in_mid_flight_leaves_nothing(struct fixture *fixture)
{
    int before = 0;
    for (int round = 0; round < 4; round++) {
        if (round && !fixture_open(fixture))
            return;
        for (uint32_t slot = 0; slot < 8; slot++)
            fixture_put(fixture, fixture->next, (struct piece){slot * MIB, 1, MIB / 2});
        /* From a link that is only just begun to one that is busy. */
        for (double end_s = now_s() + 0.002 * round * round; now_s() < end_s;)
            fixture_read(fixture, fixture->previous, 0);
        fault_raise(&fixture->job.fault, CHORALE_ERR_ABORTED, "the test has aborted");
        fixture_close(fixture);
        wait_for_ranks(MPI_COMM_WORLD);
        sleep_s(0.05); /* for the rendezvous server's thread to end */
        before = round ? before : count_resources();
    }
    expect(count_resources() <= before, "descriptors and threads went from %d to %d", before,
           count_resources());
}

const struct transport_case transport_cases[] = {
    CASE(bytes_come_before_their_signal, .needs_network = false),
    CASE(a_full_queue_to_every_peer_loses_nothing, .needs_network = false),
    CASE(a_link_in_host_memory_works_beside_the_others, .needs_network = true),
    CASE(credits_never_go_back, .needs_network = false),
    CASE(delivery_needs_no_call_from_the_peer, .needs_network = false),
    CASE(credits_for_a_peer_that_left_do_no_harm, .needs_network = false),
    CASE(bytes_for_a_peer_that_left_fail_naming_it, .needs_network = true),
    CASE(closing_after_the_peer_frees_the_boxes, .needs_network = true),
    CASE(closing_in_mid_flight_leaves_nothing, .needs_network = false),
    {0},
};
