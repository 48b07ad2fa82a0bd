#include "collectives/exec/fusion.h"

/* Agreeing to fuse takes a hop, so a pair of calls gains nothing. */
#define MIN_FUSED_CALLS 3

/* A block has a warp for each of so many rows. */
#define ROWS_PER_WORKER 16

struct span {
    uintptr_t start, end;
};

/* The buffers of the calls so far. Calls tend to move on through memory, so the spans that hold all
 * of them usually save the search. */
struct footprint {
    struct span all_inputs, all_outputs;
    struct span inputs[MAX_FUSED_CALLS], outputs[MAX_FUSED_CALLS];
};

static struct span span_of(const char *buffer, uint64_t bytes)
{
    return (struct span){(uintptr_t)buffer, (uintptr_t)buffer + (buffer ? bytes : 0)};
}

static bool spans_overlap(struct span a, struct span b)
{
    return max_u64(a.start, b.start) < min_u64(a.end, b.end);
}

static bool overlaps_any(struct span span, struct span all, const struct span *each, uint32_t count)
{
    for (uint32_t i = spans_overlap(span, all) ? count : 0; i--;)
        if (spans_overlap(span, each[i]))
            return true;
    return false;
}

static void extend(struct span *all, struct span span)
{
    if (span.start < span.end)
        *all = (struct span){min_u64(all->start, span.start), max_u64(all->end, span.end)};
}

/* Returns false if the call must wait for one of the `count` before it. */
static bool add_if_independent(struct footprint *seen, uint32_t count, const struct single_hop *hop,
                               uint64_t ranks)
{
    struct span input = span_of(hop->input, hop->part_bytes * (hop->input_has_parts ? ranks : 1));
    struct span output =
        span_of(hop->output, hop->part_bytes * (hop->output_has_parts ? ranks : 1));
    if (overlaps_any(input, seen->all_outputs, seen->outputs, count) ||
        overlaps_any(output, seen->all_outputs, seen->outputs, count) ||
        overlaps_any(output, seen->all_inputs, seen->inputs, count))
        return false;
    extend(&seen->all_inputs, seen->inputs[count] = input);
    extend(&seen->all_outputs, seen->outputs[count] = output);
    return true;
}

/* The workers that the call takes by itself, or 0 unless it then goes as packets in one hop. */
static uint16_t single_hop_workers(const struct exec_context *ctx, const struct call *call)
{
    const struct collective_traits *traits = &collective_traits[call->collective];
    struct plan plan;
    plan_call(&ctx->planner, call, &plan);
    bool has_owners = traits->input != HOLDS_ALL && traits->output != HOLDS_ALL &&
                      plan.message_bytes > planner_one_shot_bytes(&ctx->planner, call);
    return !has_owners && exec_starts_as_packets(ctx, call, &plan)
               ? inbox_tiling(&ctx->layout, &plan).workers
               : 0;
}

static bool is_plain(const struct call *call)
{
    return !call->is_refused && !call->extents && !call->copies_input && !call->multicast &&
           call->op != OP_PREMUL_SUM;
}

/* An allreduce that moves as much as those rows. */
static struct call call_of_rows(uint32_t rows)
{
    return (struct call){ALLREDUCE, CHORALE_UINT8, CHORALE_SUM,
                         .output = chorale_address((uint64_t)1 << 60),
                         .count = (uint64_t)rows * CHORALE_PACKET_ROW_BYTES};
}

/* Two ranks would send as much either way. */
static bool gains_by_splitting(struct exec_context *ctx, uint32_t rows)
{
    struct call all = call_of_rows(rows);
    return ctx->job.size > 2 && model_choose(&ctx->model, &all) == CHORALE_OK &&
           all.count > planner_one_shot_bytes(&ctx->planner, &all);
}

bool fusion_find(struct exec_context *ctx, const struct call *calls, uint32_t count,
                 struct fusion *fusion)
{
    const struct inbox_layout *layout = &ctx->layout;
    if (count < MIN_FUSED_CALLS || !layout->packet_rows || ctx->links.flag_links)
        return false;
    const uint64_t max_rows = min_u64((uint64_t)layout->workers * layout->packet_rows, UINT16_MAX);
    struct footprint seen;
    seen.all_inputs = seen.all_outputs = (struct span){UINTPTR_MAX, 0};
    uint32_t taken = 0, split_rows = 0, workers = 0;
    for (fusion->first_rows[0] = 0; taken < min_u64(count, MAX_FUSED_CALLS); taken++) {
        const struct call *call = &calls[taken];
        if (!is_plain(call))
            break;
        bool repeats =
            taken && chorale_signature_equal(signature_of_call(call), signature_of_call(call - 1));
        uint16_t own = repeats ? fusion->own_workers[taken - 1] : single_hop_workers(ctx, call);
        const struct single_hop hop = fusion->hops[taken] = single_hop_of(call);
        uint32_t rows = (uint32_t)divide_up(hop.part_bytes, CHORALE_PACKET_ROW_BYTES);
        if (!own || fusion->first_rows[taken] + rows > max_rows ||
            !add_if_independent(&seen, taken, &hop, ctx->job.size))
            break;
        fusion->own_workers[taken] = own;
        fusion->first_rows[taken + 1] = (uint16_t)(fusion->first_rows[taken] + rows);
        split_rows += single_hop_can_split(&hop) && hop.receiver == EVERY_RANK ? rows : 0;
        workers = (uint32_t)max_u64(workers, own);
    }
    if (taken < MIN_FUSED_CALLS)
        return false;
    fusion->count = taken;
    fusion->workers = (uint32_t)clamp_u64(divide_up(fusion->first_rows[taken], ROWS_PER_WORKER),
                                          workers, layout->workers);
    fusion->splits = gains_by_splitting(ctx, split_rows);
    return true;
}

/* The agreement costs as much as a barrier. */
double fusion_estimate_us(const struct exec_context *ctx, const struct fusion *fusion)
{
    struct call all = call_of_rows(fusion->first_rows[fusion->count]), barrier = call_of_rows(0);
    all.form = fusion->splits ? FORM_SPLIT : FORM_ONE_SHOT;
    barrier.form = FORM_ONE_SHOT;
    all.as_packets = barrier.as_packets = true;
    return model_estimate_us(&ctx->model, &barrier) + model_estimate_us(&ctx->model, &all);
}
