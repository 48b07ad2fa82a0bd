#include "collectives/exec/fusion.h"

/* Agreeing to fuse takes a hop, so a pair of calls gains nothing. */
#define MIN_FUSED_CALLS 3

/* A block has a warp for each of so many rows. */
#define ROWS_PER_WORKER 16

#define MAX_ROWS UINT16_MAX /* of a launch, and of one call by itself */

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
    struct span input = span_of(hop->input, single_hop_input_bytes(hop, ranks));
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

static bool can_split(const struct single_hop *hop)
{
    return single_hop_can_split(hop) && hop->receiver == EVERY_RANK;
}

/* Finds how the call runs by itself. Returns false if the fused kernel could not do the same. */
static bool plan_alone(const struct exec_context *ctx, const struct call *call,
                       struct fusion_member *member)
{
    const struct single_hop *hop = &member->hop;
    struct plan plan;
    plan_call(&ctx->planner, call, &plan);
    member->own_workers = inbox_tiling(&ctx->layout, &plan).workers;
    member->splits_alone = !hop->input_has_parts && !hop->output_has_parts &&
                           plan.message_bytes > planner_one_shot_bytes(&ctx->planner, call);
    return exec_starts_as_packets(ctx, call, &plan) &&
           hop->part_bytes <= MAX_ROWS * CHORALE_PACKET_ROW_BYTES &&
           (!member->splits_alone || can_split(hop));
}

static bool is_plain(const struct call *call)
{
    return !call->is_refused && !call->extents && !call->bounce && !call->compound &&
           !call->multicast && call->op != OP_PREMUL_SUM;
}

/* Takes the first calls that could be fused if there were room. */
static void list_members(const struct exec_context *ctx, const struct call *calls, uint32_t count,
                         struct fusion *fusion)
{
    struct footprint seen;
    seen.all_inputs = seen.all_outputs = (struct span){UINTPTR_MAX, 0};
    for (fusion->count = 0; fusion->count < min_u64(count, MAX_FUSED_CALLS); fusion->count++) {
        const struct call *call = &calls[fusion->count];
        struct fusion_member *member = &fusion->members[fusion->count];
        if (!is_plain(call))
            return;
        bool repeats = fusion->count && chorale_signature_equal(signature_of_call(call),
                                                                signature_of_call(call - 1));
        if (repeats)
            *member = member[-1];
        member->hop = single_hop_of(call);
        if ((!repeats && !plan_alone(ctx, call, member)) ||
            !add_if_independent(&seen, fusion->count, &member->hop, ctx->job.size))
            return;
    }
}

static struct call allreduce_of(uint64_t bytes)
{
    return (struct call){ALLREDUCE, CHORALE_UINT8, CHORALE_SUM,
                         .output = chorale_address((uint64_t)1 << 60), .count = bytes};
}

/* Splits the reductions if one allreduce of all their bytes would be, and their shares fill half
 * a row. Two ranks would send as much either way. */
static void choose_shares(struct exec_context *ctx, struct fusion *fusion)
{
    const uint32_t ranks = ctx->job.size, least_bytes = ranks * CHORALE_PACKET_ROW_BYTES / 2;
    struct fusion_member *const end = fusion->members + fusion->count;
    struct call all = allreduce_of(0);
    for (const struct fusion_member *each = fusion->members; each < end; each++)
        all.count +=
            can_split(&each->hop) && each->hop.part_bytes >= least_bytes ? each->hop.part_bytes : 0;
    bool splits = ranks > 2 && all.count && model_choose(&ctx->model, &all) == CHORALE_OK &&
                  all.count > planner_one_shot_bytes(&ctx->planner, &all);
    for (struct fusion_member *each = fusion->members; each < end; each++)
        each->share_bytes = each->splits_alone || (splits && can_split(&each->hop) &&
                                                   each->hop.part_bytes >= least_bytes)
                                ? (uint32_t)chorale_tile_stride(each->hop.part_bytes, ranks)
                                : 0;
}

/* Keeps the members that fit the boxes, of which reduced shares take one half. */
static void fit_boxes(const struct inbox_layout *layout, struct fusion *fusion)
{
    uint64_t rows = 0, worker_rows = layout->packet_rows, workers = 1;
    for (uint32_t i = 0; i < fusion->count; i++) {
        const struct fusion_member *member = &fusion->members[i];
        uint64_t bytes = member->share_bytes ? member->share_bytes : member->hop.part_bytes;
        uint64_t all_rows = rows + divide_up(bytes, CHORALE_PACKET_ROW_BYTES);
        uint64_t room = member->share_bytes ? layout->packet_rows / 2 : worker_rows;
        if (all_rows > min_u64(layout->workers * room, MAX_ROWS)) {
            fusion->count = i;
            break;
        }
        rows = all_rows;
        worker_rows = room;
        workers = max_u64(workers, member->own_workers);
    }
    fusion->workers = (uint32_t)clamp_u64(divide_up(rows, min_u64(worker_rows, ROWS_PER_WORKER)),
                                          workers, layout->workers);
}

bool fusion_find(struct exec_context *ctx, const struct call *calls, uint32_t count,
                 struct fusion *fusion)
{
    if (count < MIN_FUSED_CALLS || !ctx->layout.packet_rows || ctx->links.flag_links)
        return false;
    list_members(ctx, calls, count, fusion);
    if (fusion->count < MIN_FUSED_CALLS)
        return false;
    choose_shares(ctx, fusion);
    fit_boxes(&ctx->layout, fusion);
    return fusion->count >= MIN_FUSED_CALLS;
}

/* As a barrier for the agreement, and then one allreduce that sends as many rows. */
double fusion_estimate_us(const struct exec_context *ctx, const struct fusion *fusion)
{
    struct call all = allreduce_of(0), barrier = allreduce_of(0);
    all.form = barrier.form = FORM_ONE_SHOT;
    all.as_packets = barrier.as_packets = true;
    for (const struct fusion_member *each = fusion->members; each < fusion->members + fusion->count;
         each++) {
        all.count += (uint64_t)fusion_rows(each, each->share_bytes) * CHORALE_PACKET_ROW_BYTES;
        all.form = each->share_bytes ? FORM_SPLIT : all.form;
    }
    all.count *= all.form == FORM_SPLIT ? ctx->job.size : 1;
    return model_estimate_us(&ctx->model, &barrier) + model_estimate_us(&ctx->model, &all);
}
