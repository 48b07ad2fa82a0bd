/* What every transport promises. */
#include "test/conformance/rig.h"
#include "test/ranks/verdict.h"
#include "test/ranks/wait.h"
#include "test/support/process.h"

#define CREDIT_OFFSET (RIG_BOX_BYTES - 256)

static void meet(void)
{
    any_rank(MPI_COMM_WORLD, false);
}

static void trade_credits(struct rig *rig, uint64_t value)
{
    struct piece credit = {CREDIT_OFFSET, value, 0};
    rig_put(rig, rig->previous, credit);
    rig_expect(rig, rig->next, credit);
}

/* The sizes grow, so what lies behind each is still zero. */
static void bytes_come_before_their_signal(struct rig *rig)
{
    static const uint32_t sizes[] = {1,    7,     8,       24,          4095,    8192,
                                     8193, 65537, MIB + 3, 8 * MIB + 1, 17 * MIB};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        struct piece piece = {128 - 8, i + 1, sizes[i]};
        rig_put(rig, rig->next, piece);
        rig_expect(rig, rig->previous, piece);
        trade_credits(rig, i + 1);
    }
}

static struct piece slot_piece(uint32_t slot, uint64_t lap)
{
    return (struct piece){slot * 16 * KIB, lap, 1 + slot * 61 % 12000};
}

static void a_full_queue_to_every_peer_loses_nothing(struct rig *rig)
{
    for (uint64_t lap = 1; lap <= 2; lap++) {
        for (uint32_t slot = 0; slot < RIG_SLOTS; slot++) {
            for (uint32_t step = 1; step < rig->size; step++) {
                uint32_t peer = (rig->rank + step) % rig->size;
                rig_put(rig, peer, slot_piece(slot, lap));
                rig_put(rig, peer, (struct piece){CREDIT_OFFSET, lap * RIG_SLOTS + slot, 0});
            }
        }
        for (uint32_t step = 1; step < rig->size; step++) {
            uint32_t peer = (rig->rank + step) % rig->size;
            for (uint32_t slot = RIG_SLOTS; slot--;)
                rig_expect(rig, peer, slot_piece(slot, lap));
            rig_expect(rig, peer, (struct piece){CREDIT_OFFSET, (lap + 1) * RIG_SLOTS - 1, 0});
        }
        rig_flush(rig);
        meet();
    }
}

static void credits_never_go_back(struct rig *rig)
{
    uint64_t seen = 0;
    for (uint64_t lap = 1; lap <= 8; lap++) {
        for (uint64_t i = 1; i <= RIG_SLOTS; i++)
            rig_put(rig, rig->next, (struct piece){0, (lap - 1) * RIG_SLOTS + i, 0});
        for (double start_s = now_s();
             seen < lap * RIG_SLOTS && rig_may_wait(rig, start_s, "a credit");) {
            uint64_t value = rig_read(rig, rig->previous, 0);
            expect(value >= seen, "%ju came after %ju", (uintmax_t)value, (uintmax_t)seen);
            seen = value;
        }
        trade_credits(rig, lap);
    }
}

/* It is too large for a socket's buffers, and the receiver looks only once the sender has left. */
static void delivery_needs_no_call_from_the_peer(struct rig *rig)
{
    struct piece piece = {0, 1, 12 * MIB};
    if (rig->rank == 0) {
        rig_put(rig, rig->size - 1, piece);
        rig_flush(rig);
        rig_close(rig);
    }
    meet();
    if (rig->rank == rig->size - 1)
        rig_expect(rig, 0, piece);
}

static void see_rank_0_off(struct rig *rig)
{
    trade_credits(rig, 1);
    rig_flush(rig);
    meet();
    if (rig->rank == 0)
        rig_close(rig);
    meet();
}

static void credits_for_a_peer_that_left_do_no_harm(struct rig *rig)
{
    see_rank_0_off(rig);
    for (uint64_t value = 2; rig->rank && value < 6; value++) {
        rig_put(rig, 0, (struct piece){CREDIT_OFFSET, value, 0});
        rig_flush(rig);
        sleep_s(0.4); /* in all, past the grace that a broken link gets */
    }
}

static void bytes_for_a_peer_that_left_fail_naming_it(struct rig *rig)
{
    see_rank_0_off(rig);
    for (uint32_t slot = 0; rig->rank == 1 && slot < 100 && !fault_status(&rig->job.fault);
         slot++) {
        rig_put(rig, 0, slot_piece(slot, 1));
        links_flush(&rig->links, NEVER);
        sleep_s(0.02);
    }
    if (rig->rank == 1 && expect_status(fault_report(&rig->job.fault), CHORALE_ERR_PEER, "sending"))
        expect_rank_mention(0);
    meet();
    rig_close(rig);
}

static void closing_after_the_peer_frees_the_boxes(struct rig *rig)
{
    struct chorale_link link;
    struct piece piece = {0, 1, 8};
    link.inbox = NULL;
    if (rig->rank == 1 && EXPECT_OK(links_get(&rig->links, 0, &link))) {
        rig_put(rig, 0, piece);
        rig_read(rig, 0, 0);
    }
    if (rig->rank == 0) {
        rig_expect(rig, 1, piece);
        rig_flush(rig);
        rig_close(rig);
    }
    meet();
    if (rig->rank != 1 || verdict_failed())
        return;
    rig_flush(rig);
    rig_close(rig);
    expect(!host_can_read(link.inbox), "the inbox is still there");
}

static int count_resources(void)
{
    return process_count_fds() + process_count_threads();
}

static void closing_in_mid_flight_leaves_nothing(struct rig *rig)
{
    int before = 0;
    for (int round = 0; round < 4; round++) {
        if (round && !rig_open(rig))
            return;
        for (uint32_t slot = 0; slot < 8; slot++)
            rig_put(rig, rig->next, (struct piece){slot * MIB, 1, MIB / 2});
        /* From a link that is only just begun to one that is busy. */
        for (double end_s = now_s() + 0.002 * round * round; now_s() < end_s;)
            rig_read(rig, rig->previous, 0);
        fault_raise(&rig->job.fault, CHORALE_ERR_ABORTED, "the test has aborted");
        rig_close(rig);
        meet();
        sleep_s(0.05); /* for the root's thread to end */
        before = round ? before : count_resources();
    }
    expect(count_resources() <= before, "descriptors and threads went from %d to %d", before,
           count_resources());
}

#define CLAIM(function, needs_posting) \
    { \
#function, function, needs_posting \
    }

const struct claim claims[] = {
    CLAIM(bytes_come_before_their_signal, false),
    CLAIM(a_full_queue_to_every_peer_loses_nothing, false),
    CLAIM(credits_never_go_back, false),
    CLAIM(delivery_needs_no_call_from_the_peer, false),
    CLAIM(credits_for_a_peer_that_left_do_no_harm, false),
    CLAIM(bytes_for_a_peer_that_left_fail_naming_it, true),
    CLAIM(closing_after_the_peer_frees_the_boxes, true),
    CLAIM(closing_in_mid_flight_leaves_nothing, false),
    {0},
};
