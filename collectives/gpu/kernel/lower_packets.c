/* Lowers a plan to the arguments of packets.cu. */
#include "collectives/gpu/kernel/lower.h"

/* The sources or the sinks of an item. A lane to the rank itself is left out: it only saves a copy
 * of the input, and each thread carries its own units through all phases. */
struct ends {
    uint32_t peers;
    bool is_local;
    uint32_t first_pair;
};

/* One item of a step, as a whole part. */
struct hop {
    struct ends from, to;
    const char *input;
    char *output;
    uint32_t bytes;
};

static struct ends find_ends(uint32_t class_pairs, const struct side *side, uint32_t item,
                             uint32_t rank)
{
    struct ends ends = {.first_pair = CHORALE_PACKET_HEAD_PAIRS + side->lane_class * class_pairs};
    for (uint32_t i = 0; i < side_end_count(side, 1); i++) {
        struct move_end end = side_end(side, (struct cursor){0, item}, i);
        if (end.kind == END_LANE && end.entry != rank)
            ends.peers |= 1u << end.entry;
        ends.is_local |= end.kind == END_BUFFER;
    }
    return ends;
}

static void extend_phase(struct packet_phase *phase, struct ends ends, uint32_t bytes)
{
    *phase = (struct packet_phase){phase->peers | ends.peers, ends.first_pair,
                                   (uint32_t)max_u64(phase->bytes, bytes)};
}

static void add_reduce_phase(const struct hop *hop, bool reduces, struct packet_args *args)
{
    extend_phase(&args->scatter_recv, hop->from, hop->bytes);
    extend_phase(&args->gather_send, hop->to, hop->bytes);
    args->reduces = reduces;
    args->reduce_input = hop->input;
    args->reduce_output = hop->to.is_local ? hop->output : NULL;
}

static void add_scatter_send(const struct hop *hop, struct packet_args *args)
{
    if (hop->to.is_local && !args->own.bytes)
        args->own = (struct packet_copy){hop->input, hop->output, 0};
    args->own.bytes += hop->to.is_local ? hop->bytes : 0; /* any further items follow the first */
    if (!hop->to.peers)
        return;
    args->sends_same = !args->scatter_send.peers;
    extend_phase(&args->scatter_send, hop->to, hop->bytes);
    for (uint32_t peer = 0; peer < args->size; peer++) {
        if (hop->to.peers >> peer & 1 || (peer == 0 && args->sends_same)) {
            args->peers[peer].input = hop->input;
            args->peers[peer].input_bytes = hop->bytes;
        }
    }
}

static void add_gather_recv(const struct hop *hop, struct packet_args *args)
{
    struct packet_peer *peer = &args->peers[__builtin_ctz(hop->from.peers)];
    extend_phase(&args->gather_recv, hop->from, hop->bytes);
    peer->output = hop->output;
    peer->output_bytes = hop->bytes;
}

static void add_hop(const struct hop *hop, bool reduces, struct packet_args *args)
{
    bool reads = hop->from.is_local || reduces;
    uintptr_t bits = (reads ? (uintptr_t)hop->input : 0) |
                     (hop->to.is_local ? (uintptr_t)hop->output : 0) | hop->bytes;
    args->bits |= bits % PACKET_UNIT_BYTES;
    if (reduces || (hop->from.peers && hop->to.peers))
        add_reduce_phase(hop, reduces, args);
    else if (hop->from.is_local)
        add_scatter_send(hop, args);
    else if (hop->from.peers)
        add_gather_recv(hop, args);
}

static void set_variable_bytes(const struct hop *hop, uint64_t bytes, struct packet_args *args)
{
    for (uint32_t peer = 0; peer < args->size; peer++) {
        if (hop->to.peers >> peer & 1)
            args->sent_bytes[peer] = bytes;
        if (hop->from.peers >> peer & 1)
            args->received_bytes[peer] = bytes;
    }
}

uint32_t lower_to_packets(const struct inbox_layout *layout, const struct call *call,
                          const struct plan_iter *iter, struct packet_args *args)
{
    const struct plan *plan = iter->plan;
    uint32_t class_pairs =
        plan->is_round_trip ? inbox_packet_payload_bytes(layout) / PACKET_UNIT_BYTES / 2 : 0;
    for (const struct step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        for (uint32_t item = 0; item < step->parts.items; item++) {
            struct part part = step_part(iter, step, item);
            struct hop hop = {find_ends(class_pairs, &step->from, item, args->rank),
                              find_ends(class_pairs, &step->to, item, args->rank),
                              chorale_address((uintptr_t)call->input + part.input),
                              chorale_address((uintptr_t)call->output + part.output),
                              (uint32_t)part.bytes};
            if (plan->extent_count)
                set_variable_bytes(&hop, part.bytes, args);
            if (part.bytes && part.bytes <= inbox_packet_part_bytes(layout, plan))
                add_hop(&hop, step->reduces, args);
        }
    }
    return (uint32_t)max_u64(max_u64(args->scatter_send.bytes, args->own.bytes),
                             max_u64(args->scatter_recv.bytes, args->gather_recv.bytes));
}
