/* Lowers a plan to the arguments of packets.cu. */
#include "collectives/gpu/kernel/lower.h"

/* The sources or the sinks of an item. A lane to the rank itself is left out: it only saves a copy
 * of the input, and each thread carries its own units through all phases. */
struct ends {
    uint8_t peers[MAX_GPU_RANKS];
    uint32_t count; /* of the peers */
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

static void find_ends(uint32_t class_pairs, const struct side *side, uint32_t item, uint32_t rank,
                      struct ends *ends)
{
    ends->count = ends->is_local = 0;
    ends->first_pair = CHORALE_PACKET_HEAD_PAIRS + side->lane_class * class_pairs;
    for (uint32_t i = 0; i < side_end_count(side, 1); i++) {
        struct move_end end = side_end(side, (struct cursor){0, item}, i);
        if (end.kind == END_LANE && end.entry != rank)
            ends->peers[ends->count++] = (uint8_t)end.entry;
        ends->is_local |= end.kind == END_BUFFER;
    }
}

static void extend_phase(struct packet_phase *phase, const struct ends *ends, uint32_t bytes)
{
    for (const uint8_t *peer = ends->peers; peer < ends->peers + ends->count; peer++)
        phase->peers[*peer / CHORALE_PACKET_BATCH] |= 1 << *peer % CHORALE_PACKET_BATCH;
    phase->first_pair = ends->first_pair;
    phase->bytes = (uint32_t)max_u64(phase->bytes, bytes);
}

static void add_reduce_phase(const struct hop *hop, bool reduces, struct packet_args *args)
{
    extend_phase(&args->scatter_recv, &hop->from, hop->bytes);
    if (hop->to.count)
        extend_phase(&args->gather_send, &hop->to, hop->bytes);
    args->reduces = reduces;
    args->reduce_input = hop->input;
    args->reduce_output = hop->to.is_local ? hop->output : NULL;
}

static void add_scatter_send(const struct hop *hop, struct packet_args *args,
                             struct packet_parts *peers)
{
    if (hop->to.is_local && !args->own.bytes)
        args->own = (struct packet_copy){hop->input, hop->output, 0};
    args->own.bytes += hop->to.is_local ? hop->bytes : 0; /* any further items follow the first */
    if (!hop->to.count)
        return;
    args->same_input = args->scatter_send.bytes ? NULL : hop->input;
    extend_phase(&args->scatter_send, &hop->to, hop->bytes);
    for (uint32_t i = 0; i < hop->to.count; i++) {
        peers[hop->to.peers[i]].input = hop->input;
        peers[hop->to.peers[i]].input_bytes = hop->bytes;
    }
}

static void add_gather_recv(const struct hop *hop, struct packet_args *args,
                            struct packet_parts *peers)
{
    struct packet_parts *peer = &peers[hop->from.peers[0]];
    extend_phase(&args->gather_recv, &hop->from, hop->bytes);
    peer->output = hop->output;
    peer->output_bytes = hop->bytes;
}

static void add_hop(const struct hop *hop, bool reduces, struct packet_args *args,
                    struct packet_parts *peers)
{
    bool reads = hop->from.is_local || reduces;
    uintptr_t bits = (reads ? (uintptr_t)hop->input : 0) |
                     (hop->to.is_local ? (uintptr_t)hop->output : 0) | hop->bytes;
    args->bits |= bits % PACKET_UNIT_BYTES;
    if (reduces || (hop->from.count && hop->to.count))
        add_reduce_phase(hop, reduces, args);
    else if (hop->from.is_local)
        add_scatter_send(hop, args, peers);
    else if (hop->from.count)
        add_gather_recv(hop, args, peers);
}

static void set_variable_bytes(const struct hop *hop, uint64_t bytes, struct packet_parts *peers)
{
    for (uint32_t i = 0; i < hop->to.count; i++)
        peers[hop->to.peers[i]].sent_bytes = bytes;
    for (uint32_t i = 0; i < hop->from.count; i++)
        peers[hop->from.peers[i]].received_bytes = bytes;
}

uint32_t lower_to_packets(const struct inbox_layout *layout, const struct call *call,
                          const struct plan_iter *iter, struct packet_args *args,
                          struct packet_parts *peers)
{
    const struct plan *plan = iter->plan;
    uint32_t class_pairs =
        plan->is_round_trip ? inbox_packet_payload_bytes(layout) / PACKET_UNIT_BYTES / 2 : 0;
    for (const struct step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        for (uint32_t item = 0; item < step->parts.items; item++) {
            struct part part = step_part(iter, step, item);
            struct hop hop;
            find_ends(class_pairs, &step->from, item, args->job.rank, &hop.from);
            find_ends(class_pairs, &step->to, item, args->job.rank, &hop.to);
            hop.input = chorale_address((uintptr_t)call->input + part.input);
            hop.output = chorale_address((uintptr_t)call->output + part.output);
            hop.bytes = (uint32_t)part.bytes;
            if (plan->extent_count)
                set_variable_bytes(&hop, part.bytes, peers);
            if (part.bytes && part.bytes <= inbox_packet_part_bytes(layout, plan))
                add_hop(&hop, step->reduces, args, peers);
        }
    }
    return (uint32_t)max_u64(max_u64(args->scatter_send.bytes, args->own.bytes),
                             max_u64(args->scatter_recv.bytes, args->gather_recv.bytes));
}
