#include "collectives/gpu/kernel/launch.h"

#include <stdlib.h>
#include <string.h>

#include "collectives/gpu/kernel/lower.h"
#include "collectives/gpu/norm.h"
#include "collectives/gpu/stored.h"

static chorale_status launch(const struct kernel_executor *executor, CUfunction kernel,
                             uint32_t blocks, uint32_t threads, void **arguments)
{
    return launcher_launch(&executor->base.launcher, kernel, true, blocks, threads, arguments);
}

static struct packet_job packet_job_of(const struct launcher *launcher)
{
    const struct exec_context *ctx = launcher->ctx;
    return (struct packet_job){
        launcher->state, ctx->job.size, ctx->job.rank,
        (uint32_t)chorale_packet_half_bytes(inbox_packet_payload_bytes(&ctx->layout))};
}

static void use_multicast_boxes(const struct exec_context *ctx, struct packet_args *args,
                                struct packet_boxes *boxes)
{
    const struct multicast *multicast = &ctx->links.multicast;
    const struct multicast_layout *layout = &ctx->layout.multicast;
    for (uint32_t peer = 0; peer < args->job.size; peer++)
        boxes[peer].in = multicast->own + layout->boxes_offset + peer * layout->box_bytes;
    args->multicast_box =
        multicast->all + layout->boxes_offset + args->job.rank * layout->box_bytes;
    args->multicast_calls = (uint32_t *)multicast->own;
}

static chorale_status launch_packets(const struct kernel_executor *executor,
                                     const struct call *call, const struct plan_iter *iter)
{
    const struct launcher *launcher = &executor->base.launcher;
    const struct exec_context *ctx = launcher->ctx;
    struct packet_args args = {packet_job_of(launcher), operands_of(call, ctx->job.size),
                               .bits = 0};
    struct packet_boxes boxes[MAX_GPU_RANKS];
    struct packet_parts peers[MAX_GPU_RANKS];
    memset(boxes, 0, executor->kernels.capacity * sizeof *boxes);
    memset(peers, 0, executor->kernels.capacity * sizeof *peers);
    for (uint32_t peer = 0; peer < args.job.size; peer++) {
        const struct chorale_link *link = &ctx->link_table.table[peer];
        if (peer != args.job.rank)
            boxes[peer] = (struct packet_boxes){link->inbox + ctx->layout.packets_offset,
                                                link->outbox + ctx->layout.packets_offset};
    }
    if (call->multicast && iter->plan->sends_same && call->op != OP_PREMUL_SUM)
        use_multicast_boxes(ctx, &args, boxes);
    uint64_t bytes = lower_to_packets(&ctx->layout, call, iter, &args, peers);
    /* The stepwise kernel shares the boxes, and does not catch up. */
    args.may_run_ahead = collective_is_one_way(call->collective) && !call->extents &&
                         !ctx->layout.has_stepwise && !args.multicast_box &&
                         !args.scatter_recv.bytes && !args.gather_recv.bytes;
    uint32_t blocks = iter->tiling->workers;
    uint64_t rows = divide_up(bytes, (uint64_t)blocks * CHORALE_PACKET_ROW_BYTES);
    return launch(executor, executor->kernels.packets[packet_scope_of(&args)], blocks,
                  (uint32_t)min_u64((rows + 1) * WARP_THREADS, PACKET_THREADS),
                  (void *[]){&args, boxes, peers});
}

/* The ranks of this one's domain. */
static struct team mapped_team(const struct exec_context *ctx)
{
    const struct rank_table *table = &ctx->planner.rank_table;
    return ctx->planner.as_one_node ? team_of_all(table) : rank_table_node_team(table);
}

/* Ranks count their gates, so all must choose alike here too. A call has a gate only if each rank
 * needs all the others anyway. */
static chorale_status launch_gate_if_due(const struct kernel_executor *executor,
                                         const struct call *call, const struct plan *plan)
{
    const struct launcher *launcher = &executor->base.launcher;
    const struct exec_context *ctx = launcher->ctx;
    struct team node = mapped_team(ctx);
    if (!ctx->links.domains_are_mapped || node.count == 1 || plan->extent_count ||
        collective_is_one_way(call->collective) ||
        plan->message_bytes < ctx->job.settings.gate_bytes)
        return CHORALE_OK;
    struct gate_args args = {launcher->state.status, launcher->links + node.first,
                             ctx->layout.lanes_bytes, node.self, node.count};
    return launch(executor, executor->kernels.gate, 1, (uint32_t)round_up(node.count, WARP_THREADS),
                  (void *[]){&args});
}

static struct call_args common_args_of(const struct launcher *launcher, const struct call *call)
{
    const struct exec_context *ctx = launcher->ctx;
    struct team node = mapped_team(ctx);
    return (struct call_args){.state = launcher->state,
                              .operands = operands_of(call, ctx->job.size),
                              .input = (uintptr_t)call->input,
                              .output = (uintptr_t)call->output,
                              .links = launcher->links,
                              .node_links = launcher->links + node.first,
                              .rank = node.self,
                              .size = node.count,
                              .is_one_way = collective_is_one_way(call->collective)};
}

static chorale_status launch_multicast(struct kernel_executor *executor, const struct call *call,
                                       const struct flat_plan *flat)
{
    struct launcher *launcher = &executor->base.launcher;
    struct multicast_args args = {.call = common_args_of(launcher, call), .flat_plan = *flat};
    lower_to_multicast(launcher->ctx, &args);
    if (!args.call.may_go_direct)
        args.progress = gpu_norm_overlap(launcher, call, flat->part_bytes, &args.call.tiling);
    return launch(executor, executor->kernels.multicast, args.call.tiling.workers,
                  MULTICAST_THREADS, (void *[]){&args});
}

static struct call_args call_args_of(struct launcher *launcher, const struct call *call,
                                     const struct plan_iter *iter)
{
    struct exec_context *ctx = launcher->ctx;
    struct call_args args = common_args_of(launcher, call);
    args.direct_headers_offset = ctx->layout.lanes_bytes;
    args.part_bytes = ctx->links.all_mapped ? iter->plan->part_bytes : 0;
    args.tiling = *iter->tiling;
    memcpy(args.lanes, ctx->layout.lanes, sizeof args.lanes);
    args.may_go_direct = exec_find_keys(ctx, call, iter->plan, launcher->graph, &args.keys);
    args.opening_lane_class =
        args.may_go_direct ? (uint8_t)direct_opening_lane_class(iter->plan) : 0;
    return args;
}

static chorale_status require_links(struct launcher *launcher, const struct plan *plan,
                                    enum link_kind kind)
{
    chorale_status status = link_table_require_plan(&launcher->ctx->link_table, plan, kind);
    return status == CHORALE_OK ? launcher_upload_links(launcher) : status;
}

static struct pipeline_args pipeline_args_of(const struct launcher *launcher,
                                             const struct call_args *call, const struct plan *plan,
                                             enum link_kind kind)
{
    struct exec_context *ctx = launcher->ctx;
    return (struct pipeline_args){
        .call = *call,
        .part_ranks = launcher->part_ranks,
        .sink = launcher->sink,
        .shared_lanes = link_table_shared_lanes(&ctx->link_table, launcher->links, kind),
        .mark = launcher_mark(launcher),
        .declines = !ctx->links.all_mapped && exec_may_go_direct(ctx, plan),
        .plan = *plan};
}

static chorale_status launch_intranode(struct kernel_executor *executor, const struct call *call,
                                       const struct plan_iter *iter, struct intranode_args *args,
                                       struct intranode_lists *lists)
{
    const struct kernel_table *kernels = &executor->kernels;
    const struct call_args *common = &args->call;
    const bool are_words = (common->input | common->output | common->part_bytes) % 4 == 0;
    if (!common->may_go_direct) { /* or the peers write the output */
        lower_adding_to_intranode(&executor->base.launcher, call, iter, args);
        args->progress =
            gpu_norm_overlap(&executor->base.launcher, call, common->part_bytes, iter->tiling);
    }
    return launch(executor, are_words ? kernels->intranode : kernels->shifting_intranode,
                  common->tiling.workers, INTRANODE_THREADS, (void *[]){args, lists});
}

/* Launches the intranode, stepwise or pipeline kernel. The first and the last follow the same
 * protocols, so each rank chooses between them for itself. */
static chorale_status launch_lanes(struct kernel_executor *executor, const struct call *call,
                                   const struct plan_iter *iter, enum link_kind kind,
                                   bool continues)
{
    struct launcher *launcher = &executor->base.launcher;
    struct exec_context *ctx = launcher->ctx;
    const struct plan *plan = iter->plan;
    chorale_status status = require_links(launcher, plan, kind);
    if (status != CHORALE_OK)
        return status;
    struct intranode_args intranode = {.call = call_args_of(launcher, call, iter)};
    struct intranode_lists lists[MAX_GPU_RANKS / 8];
    if (ctx->links.all_mapped && plan->is_flat &&
        lower_to_intranode(plan, executor->kernels.capacity, &intranode, lists))
        return launch_intranode(executor, call, iter, &intranode, lists);
    struct pipeline_args args = pipeline_args_of(launcher, &intranode.call, plan, kind);
    args.continues = continues;
    if (call->multicast && !plan->is_flat) {
        args.own_slots = ctx->links.multicast.own + ctx->layout.multicast.slots_offset;
        args.all_slots = ctx->links.multicast.all + ctx->layout.multicast.slots_offset;
        args.multicast_workers = ctx->layout.workers;
    }
    struct stepwise_args packets;
    uint32_t threads = lower_to_stepwise(ctx, &args, &packets);
    if (threads)
        return launch(executor, executor->kernels.stepwise, iter->tiling->workers, threads,
                      (void *[]){&args, &packets});
    size_t extents_bytes = plan->extent_count * sizeof *call->extents;
    if (extents_bytes > sizeof args.extents)
        status = stored_copy(launcher, call->extents, extents_bytes, (void **)&args.stored_extents);
    else if (extents_bytes)
        memcpy(args.extents, call->extents, extents_bytes);
    return status == CHORALE_OK ? launch(executor, executor->kernels.pipeline,
                                         iter->tiling->workers, PIPELINE_THREADS, (void *[]){&args})
                                : status;
}

chorale_status launch_call(struct gpu_executor *base, const struct call *call)
{
    struct kernel_executor *executor = (struct kernel_executor *)base;
    struct launcher *launcher = &base->launcher;
    const struct exec_context *ctx = launcher->ctx;
    if (call->is_refused)
        return launcher_launch(
            launcher, executor->kernels.skip, false, 1, ctx->layout.workers,
            (void *[]){&(struct skip_args){launcher->state, signature_of_call(call)}});

    struct plan plan;
    plan_call(&ctx->planner, call, &plan);
    struct tiling tiling;
    enum link_kind kind = exec_tile(ctx, &plan, &tiling);
    const struct plan_iter iter = {&plan, &tiling, call->extents, NULL, 0};
    bool has_packets = exec_starts_as_packets(ctx, call, &plan);
    chorale_status status = has_packets ? launch_packets(executor, call, &iter)
                                        : launch_gate_if_due(executor, call, &plan);
    if (has_packets)
        tiling.min_part_bytes = inbox_packet_part_bytes(&ctx->layout, &plan) + 1;
    if (status != CHORALE_OK || plan.part_bytes < tiling.min_part_bytes)
        return status;
    struct flat_plan flat;
    if (call->multicast && plan.is_flat && plan_flatten(&plan, call, ctx->job.size, &flat) &&
        (!flat.reduces || call->multicast == MULTICAST_SUMS))
        return launch_multicast(executor, call, &flat);
    return launch_lanes(executor, call, &iter, kind, has_packets);
}

/* No plan depends on the sizes of its listed parts, so it is made as if they were empty. */
chorale_status launch_transformed(struct gpu_executor *base, const struct call *earlier,
                                  const struct call *given)
{
    struct kernel_executor *executor = (struct kernel_executor *)base;
    struct launcher *launcher = &base->launcher;
    const struct exec_context *ctx = launcher->ctx;
    struct call call = *given;
    if (given->extents && !(call.extents = calloc(ctx->job.size, sizeof(struct extent[2]))))
        return fail_memory("a call");
    struct plan plan;
    plan_call(&ctx->planner, &call, &plan);
    free(call.extents);
    struct tiling tiling;
    const enum link_kind kind = exec_tile(ctx, &plan, &tiling);
    chorale_status status = launch_gate_if_due(executor, given, &plan);
    if (status == CHORALE_OK)
        status = require_links(launcher, &plan, kind);
    if (status != CHORALE_OK)
        return status;
    const struct call_args common =
        call_args_of(launcher, given, &(struct plan_iter){&plan, &tiling, .worker = 0});
    struct pipeline_args args = pipeline_args_of(launcher, &common, &plan, kind);
    args.stored_extents = given->extents;
    args.transform = stage_transform(given);
    if (earlier)
        args.earlier = (struct earlier_exchange){(uintptr_t)earlier->input,
                                                 (uintptr_t)earlier->output, earlier->extents};
    return launch(executor,
                  given->extents ? executor->kernels.row_pipeline
                                 : executor->kernels.float32_pipeline,
                  tiling.workers, PIPELINE_THREADS, (void *[]){&args});
}

chorale_status launch_fused(struct gpu_executor *base, const struct call *calls,
                            const struct fusion *fusion)
{
    const struct launcher *launcher = &base->launcher;
    struct fused_args args = {packet_job_of(launcher), launcher->links,
                              .verdicts = launcher->verdicts};
    bool are_common = lower_to_fused(&launcher->ctx->layout, calls, fusion, &args);
    struct kernel_executor *executor = (struct kernel_executor *)base;
    return launch(executor, are_common ? executor->kernels.common_fused : executor->kernels.fused,
                  fusion->workers, FUSED_THREADS, (void *[]){&args});
}

chorale_status launch_transfers(struct gpu_executor *base, const struct batch *batch)
{
    struct kernel_executor *executor = (struct kernel_executor *)base;
    struct launcher *launcher = &base->launcher;
    if (batch->transfer_count > MIN_TRANSFER_CAPACITY) {
        struct stored_transfers stored;
        chorale_status status = stored_begin(launcher, batch, &stored);
        return status == CHORALE_OK ? stored_launch(launcher, &stored) : status;
    }

    struct transfer_args args;
    struct transfer_shape shape;
    chorale_status status = launcher_prepare_transfers(launcher, batch, &args, &shape);
    if (status != CHORALE_OK)
        return status;
    bool are_small =
        shape.are_packets && args.count <= PACKET_CREWS && batch->queue_count == args.count;
    const struct kernel_table *kernels = &executor->kernels;
    CUfunction kernel = are_small ? kernels->small_transfers[shape.scope]
                        : shape.uses_network || args.count > FEW_TRANSFERS ? kernels->transfers
                                                                           : kernels->few_transfers;
    return launch(executor, kernel, shape.blocks,
                  are_small ? args.count * PACKET_CREW_THREADS : TRANSFER_THREADS,
                  (void *[]){&args, (void *)batch->transfers});
}
