/* The passing of spare slots between the two ends of a link, stepped by hand. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "collectives/cpu/spare_slots.h"

enum { SLOT_BYTES = 128, DEPTH = 8 };

static const struct inbox_layout layout = {.lanes = {{.slot_bytes = SLOT_BYTES}},
                                           .spare_slots = MAX_SPARE_SLOTS};
static char boxes[2][MAX_SPARE_SLOTS * SLOT_BYTES];

/* One end of a link, with the pieces that are on their way to it. */
static struct end {
    struct chorale_link link;
    struct spare_slots spare_slots;
    unsigned sent, received;
    uint8_t headers[DEPTH];
} ends[2];

static void open_ends(void)
{
    for (int i = 0; i < 2; i++) {
        ends[i] = (struct end){.link = {boxes[i], boxes[!i]}};
        spare_slots_init(&layout, &ends[i].spare_slots);
    }
}

static char *address_of(int end, uint8_t slot)
{
    return slot == NO_SPARE_SLOT ? NULL : spare_slot_address(&layout, &ends[end].link, slot);
}

static char *send_piece(int from)
{
    struct end *end = &ends[from];
    char *slot = address_of(from, spare_slots_peek(&end->spare_slots));
    if (slot)
        *slot = (char)(2 * end->sent + from);
    ends[!from].headers[end->sent++ % DEPTH] = spare_slots_pop(&end->spare_slots);
    return slot;
}

static char *receive_piece(int at)
{
    struct end *end = &ends[at];
    uint8_t header = end->headers[end->received % DEPTH];
    char *slot = address_of(at, header);
    cr_assert(!slot || *slot == (char)(2 * end->received + !at));
    end->received++;
    spare_slots_push(&end->spare_slots, header);
    return slot;
}

Test(spare_slots, an_answer_goes_in_the_spare_slot_just_read, .init = open_ends)
{
    char *slot = send_piece(0);
    cr_assert(slot && receive_piece(1) == slot && send_piece(1) == slot);
}

Test(spare_slots, none_is_lost_or_overwritten_in_any_order, .init = open_ends)
{
    unsigned seed = 1, without_spare_slot = 0;
    for (int turn = 0; turn < 10000; turn++) {
        int end = rand_r(&seed) % 2;
        if (rand_r(&seed) % 2 && ends[end].sent - ends[!end].received < DEPTH)
            without_spare_slot += !send_piece(end);
        else if (ends[end].received < ends[!end].sent)
            receive_piece(end);
    }
    for (int end = 0; end < 2; end++)
        while (ends[end].received < ends[!end].sent)
            receive_piece(end);
    cr_assert_gt(without_spare_slot, 0);
    cr_assert_eq(ends[0].spare_slots.count + ends[1].spare_slots.count, 2 * MAX_SPARE_SLOTS);
}
