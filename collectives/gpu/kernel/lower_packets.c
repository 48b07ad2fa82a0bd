#include "collectives/gpu/kernel/lower.h"

/* One side of an item. A lane to oneself only saves a copy of the input, which threads that carry
 * their units through all phases do not need. */
struct ends {
    uint32_t peers;
    bool is_own;
    uint32_t first_pair;
};

/* One item of a step, as a whole part. */
struct hop {
    struct ends from, to;
    const char *input;
    char *output;
    uint32_t bytes;
};

static struct ends find_ends(uint32_t channel_pairs, const struct side *side, uint32_t item,
                             uint32_t rank)
{
    struct ends ends = {.first_pair = CHORALE_PACKET_HEAD_PAIRS + side->lane_class * channel_pairs};
    for (uint32_t i = 0; i < side_end_count(side, 1); i++) {
        struct move_end move_end = side_end(side, (struct cursor){0, item}, i);
        if (move_end.kind == END_LANE && move_end.entry != rank)
            ends.peers |= 1u << move_end.entry;
        ends.is_own |= move_end.kind == END_BUFFER;
    }
    return ends;
}

static void extend_phase(struct packet_phase *phase, struct ends ends, uint32_t bytes)
{
    *phase = (struct packet_phase){phase->peers | ends.peers, ends.first_pair,
                                   (uint32_t)max_u64(phase->bytes, bytes)};
}

static void add_middle(const struct hop *hop, bool reduces, struct packet_args *args)
{
    extend_phase(&args->hear, hop->from, hop->bytes);
    extend_phase(&args->tell, hop->to, hop->bytes);
    args->reduces = reduces;
    args->reduce_input = hop->input;
    args->middle_output = hop->to.is_own ? hop->output : NULL;
}

static void add_give(const struct hop *hop, struct packet_args *args)
{
    if (hop->to.is_own && !args->own.bytes)
        args->own = (struct packet_copy){hop->input, hop->output, 0};
    args->own.bytes += hop->to.is_own ? hop->bytes : 0; /* any further items follow the first */
    if (!hop->to.peers)
        return;
    args->gives_same = !args->give.peers;
    extend_phase(&args->give, hop->to, hop->bytes);
    for (uint32_t peer = 0; peer < args->size; peer++) {
        if (hop->to.peers >> peer & 1 || (peer == 0 && args->gives_same)) {
            args->peers[peer].give = hop->input;
            args->peers[peer].give_bytes = hop->bytes;
        }
    }
}

static void add_take(const struct hop *hop, struct packet_args *args)
{
    struct packet_peer *peer = &args->peers[__builtin_ctz(hop->from.peers)];
    extend_phase(&args->take, hop->from, hop->bytes);
    peer->take = hop->output;
    peer->take_bytes = hop->bytes;
}

static void add_hop(const struct hop *hop, bool reduces, struct packet_args *args)
{
    bool reads = hop->from.is_own || reduces;
    uintptr_t bits = (reads ? (uintptr_t)hop->input : 0) |
                     (hop->to.is_own ? (uintptr_t)hop->output : 0) | hop->bytes;
    args->bits |= bits % PACKET_UNIT_BYTES;
    if (reduces || (hop->from.peers && hop->to.peers))
        add_middle(hop, reduces, args);
    else if (hop->from.is_own)
        add_give(hop, args);
    else if (hop->from.peers)
        add_take(hop, args);
}

static void note_listed_bytes(const struct hop *hop, uint64_t bytes, struct packet_args *args)
{
    for (uint32_t peer = 0; peer < args->size; peer++) {
        if (hop->to.peers >> peer & 1)
            args->sent_bytes[peer] = bytes;
        if (hop->from.peers >> peer & 1)
            args->received_bytes[peer] = bytes;
    }
}

uint32_t lower_to_packets(const struct inbox_layout *layout, const struct call *call,
                          const struct plan_iter *walk, struct packet_args *args)
{
    const struct plan *plan = walk->plan;
    uint32_t channel_pairs =
        plan->is_round_trip ? inbox_packet_payload_bytes(layout) / PACKET_UNIT_BYTES / 2 : 0;
    for (const struct step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        for (uint32_t item = 0; item < step->parts.items; item++) {
            struct part part = step_part(walk, step, item);
            struct hop hop = {find_ends(channel_pairs, &step->from, item, args->rank),
                              find_ends(channel_pairs, &step->to, item, args->rank),
                              chorale_address((uintptr_t)call->input + part.input),
                              chorale_address((uintptr_t)call->output + part.output),
                              (uint32_t)part.bytes};
            if (plan->extent_count)
                note_listed_bytes(&hop, part.bytes, args);
            if (part.bytes && part.bytes <= inbox_packet_part_bytes(layout, plan))
                add_hop(&hop, step->reduces, args);
        }
    }
    return (uint32_t)max_u64(max_u64(args->give.bytes, args->own.bytes),
                             max_u64(args->hear.bytes, args->take.bytes));
}
