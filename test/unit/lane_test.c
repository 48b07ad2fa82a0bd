/* The lane and tile protocols, with both ends stepped by hand. */
#include <chorale/device/detail/packet.h>
#include <chorale/device/detail/tile.h>
#include <criterion/criterion.h>
#include <stdlib.h>

enum { SLOT_BYTES = 256, DEPTH = 2, BOX_BYTES = 4096, MAX_BYTES = 3000, POISON = 0xa5 };

static const struct chorale_lane_set lanes = {0, SLOT_BYTES, DEPTH};
static const struct chorale_crew crew = {.size = 1};
static const struct chorale_signature signature = {7, 9};

/* The inboxes of ends 0 and 1, and then, for a network link, the outboxes that mirror them. */
static _Alignas(128) char boxes[4][BOX_BYTES];
static char message[MAX_BYTES], received[MAX_BYTES + 1];

/* Plays the transport of a network link: copies at once from one end's outbox to the other's
 * inbox. */
static void post(void *transport, const struct chorale_notice *notice)
{
    (void)transport;
    size_t offset = (size_t)((char *)notice->semaphore - boxes[2 + notice->posted_to]);
    char *target = boxes[notice->posted_to] + offset;
    memcpy(target + sizeof notice->value, notice->semaphore + 1, notice->bytes);
    memcpy(target, &notice->value, sizeof notice->value);
}

static enum chorale_tile_state step_end(bool sends, bool over_network,
                                        struct chorale_signature expected,
                                        struct chorale_tile *tile)
{
    static const chorale_notice_sink sink = {.post = post};
    uint32_t peer = sends;
    struct chorale_link link = {boxes[!peer], boxes[over_network ? 2 + peer : peer], peer,
                                .posted_to = over_network ? peer : CHORALE_MAPPED};
    struct chorale_lane lane = chorale_lane_open(&link, &lanes, 0, sends);
    return sends ? chorale_send_tile(crew, &sink, &lane, expected, tile)
                 : chorale_recv_tile(crew, &sink, &lane, expected, tile);
}

static void pass_messages_at_random_paces(bool over_network)
{
    unsigned seed = 1;
    for (int round = 0; round < 500; round++) {
        size_t bytes = round % 7 ? (size_t)rand_r(&seed) % MAX_BYTES : 0;
        for (size_t i = 0; i < bytes; i++)
            message[i] = (char)rand_r(&seed);
        memset(received, POISON, sizeof received);
        struct chorale_tile tiles[2] = {chorale_tile_cut(received, bytes, 1, 0),
                                        chorale_tile_cut(message, bytes, 1, 0)};
        bool done[2] = {false, false};
        for (int turn = 0; turn < 10000 && !(done[0] && done[1]); turn++) {
            bool sends = rand_r(&seed) % 8 < 1 + round % 7;
            done[sends] = done[sends] || step_end(sends, over_network, signature, &tiles[sends]) ==
                                             CHORALE_TILE_DONE;
        }
        cr_assert(done[0] && done[1]);
        cr_assert_arr_eq(received, message, bytes);
        cr_assert_eq(received[bytes], (char)POISON);
    }
}

Test(lane, loses_nothing_at_any_pace_when_mapped)
{
    pass_messages_at_random_paces(false);
}

Test(lane, loses_nothing_at_any_pace_over_a_network_link)
{
    pass_messages_at_random_paces(true);
}

Test(lane, loses_nothing_as_its_counters_wrap)
{
    const uint64_t first = -100;
    struct chorale_lane_head *heads[] = {(void *)boxes[0], (void *)boxes[1]};
    *heads[0] = *heads[1] = (struct chorale_lane_head){
        .slot_free = first, .sent = first, .slot_free_seen = first, .received = first};
    pass_messages_at_random_paces(false);
    cr_assert(heads[0]->sent < first && heads[0]->sent == heads[1]->received);
}

Test(lane, holds_a_sender_until_its_exposed_tile_is_copied)
{
    memset(message, 7, sizeof message);
    struct chorale_tile out = chorale_tile_cut(message, MAX_BYTES, 1, 0);
    struct chorale_tile in = chorale_tile_cut(received, MAX_BYTES, 1, 0);
    struct chorale_link link = {boxes[0], boxes[1], 1, .posted_to = CHORALE_MAPPED};
    struct chorale_lane lane = chorale_lane_open(&link, &lanes, 0, true);
    uint64_t address = (uintptr_t)message;
    cr_assert_eq(chorale_expose_tile(crew, NULL, &lane, signature, address, &out),
                 CHORALE_TILE_MOVING);
    cr_assert_eq(chorale_expose_tile(crew, NULL, &lane, signature, address, &out),
                 CHORALE_TILE_BLOCKED);
    cr_assert_eq(step_end(false, false, signature, &in), CHORALE_TILE_DONE);
    cr_assert_arr_eq(received, message, MAX_BYTES);
    cr_assert_eq(chorale_expose_tile(crew, NULL, &lane, signature, address, &out),
                 CHORALE_TILE_DONE);
}

Test(lane, stops_a_sender_whose_slots_are_full)
{
    struct chorale_tile tile = chorale_tile_cut(message, MAX_BYTES, 1, 0);
    cr_assert_eq(step_end(true, false, signature, &tile), CHORALE_TILE_MOVING);
    cr_assert_eq(step_end(true, false, signature, &tile), CHORALE_TILE_BLOCKED);
    cr_assert_eq(tile.pieces_moved, DEPTH);
}

Test(lane, writes_nothing_after_a_wrong_signature)
{
    struct chorale_tile out = chorale_tile_cut(message, 100, 1, 0);
    struct chorale_tile in = chorale_tile_cut(received, 100, 1, 0);
    memset(received, POISON, sizeof received);
    cr_assert_eq(step_end(true, false, signature, &out), CHORALE_TILE_DONE);
    cr_assert_eq(step_end(false, false, (struct chorale_signature){7, 8}, &in),
                 CHORALE_TILE_MISMATCH);
    cr_assert_eq(received[0], (char)POISON);
}

Test(tile, cuts_cover_any_size_once_on_aligned_starts)
{
    static const uint64_t sizes[] = {0, 1, 127, 128, 129, 4097, 1000003, ((uint64_t)1 << 33) + 5};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        for (uint32_t workers = 1; workers <= 70; workers++) {
            uint64_t covered = 0;
            for (uint32_t worker = 0; worker < workers; worker++) {
                struct chorale_tile tile = chorale_tile_cut(NULL, sizes[i], workers, worker);
                cr_assert(!tile.bytes || (tile.offset == covered && tile.offset % 16 == 0));
                covered += tile.bytes;
            }
            cr_assert_eq(covered, sizes[i]);
        }
    }
}

Test(packet, each_half_is_scrubbed_before_its_flag_comes_round)
{
    const uint64_t period = (uint64_t)1 << 31;
    for (uint32_t halves = 2; halves <= 64; halves *= 32) {
        for (uint64_t half = 0; half < halves; half++) {
            uint64_t scrub = CHORALE_PACKET_SCRUB_CALLS - halves + half;
            cr_assert(chorale_packet_scrub_is_due(scrub, halves) && scrub % halves == half);
            cr_assert(chorale_packet_scrub_is_due(scrub + CHORALE_PACKET_SCRUB_CALLS, halves));
            cr_assert_not(chorale_packet_scrub_is_due(scrub + halves, halves));
        }
    }
    for (uint64_t half = 0; half < 2; half++) {
        cr_assert_neq(chorale_packet_flag(half), chorale_packet_flag(half + period / 2));
        cr_assert_neq(chorale_packet_flag(half * period), 0);
    }
}
