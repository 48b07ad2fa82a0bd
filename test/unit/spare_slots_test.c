#include <criterion/criterion.h>
#include <stdlib.h>

#include "collectives/cpu/spare_slots.h"

enum { SLOT_BYTES = 128, DEPTH = 8 };

static const struct layout layout = {.channels = {{.slot_bytes = SLOT_BYTES}}, .trays = MOST_TRAYS};
static char boxes[2][MOST_TRAYS * SLOT_BYTES];

/* One end of a link, with the pieces that are on their way to it. */
static struct end {
    struct chorale_link link;
    struct trays trays;
    unsigned sent, received;
    uint8_t headers[DEPTH];
} ends[2];

static void open_ends(void)
{
    for (int i = 0; i < 2; i++) {
        ends[i] = (struct end){.link = {boxes[i], boxes[!i]}};
        trays_init(&layout, &ends[i].trays);
    }
}

static char *tray_of(int end, uint8_t tray)
{
    return tray == NO_TRAY ? NULL : tray_address(&layout, &ends[end].link, tray);
}

static char *send_piece(int from)
{
    struct end *end = &ends[from];
    char *tray = tray_of(from, trays_peek(&end->trays));
    if (tray)
        *tray = (char)(2 * end->sent + from);
    ends[!from].headers[end->sent++ % DEPTH] = trays_give(&end->trays);
    return tray;
}

static char *receive_piece(int at)
{
    struct end *end = &ends[at];
    uint8_t header = end->headers[end->received % DEPTH];
    char *tray = tray_of(at, header);
    cr_assert(!tray || *tray == (char)(2 * end->received + !at));
    end->received++;
    trays_take(&end->trays, header);
    return tray;
}

Test(trays, an_answer_goes_in_the_tray_just_read, .init = open_ends)
{
    char *tray = send_piece(0);
    cr_assert(tray && receive_piece(1) == tray && send_piece(1) == tray);
}

Test(trays, none_is_lost_or_overwritten_in_any_order, .init = open_ends)
{
    unsigned seed = 1, without_tray = 0;
    for (int turn = 0; turn < 10000; turn++) {
        int end = rand_r(&seed) % 2;
        if (rand_r(&seed) % 2 && ends[end].sent - ends[!end].received < DEPTH)
            without_tray += !send_piece(end);
        else if (ends[end].received < ends[!end].sent)
            receive_piece(end);
    }
    for (int end = 0; end < 2; end++)
        while (ends[end].received < ends[!end].sent)
            receive_piece(end);
    cr_assert_gt(without_tray, 0);
    cr_assert_eq(ends[0].trays.count + ends[1].trays.count, 2 * MOST_TRAYS);
}
