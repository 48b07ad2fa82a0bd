#include "collectives/exec/executor.h"

#include "transports/registration/registry.h"

static bool node_is_one_process(const struct exec_context *ctx)
{
    const struct partition *nodes = &ctx->job.topology.nodes;
    const uint32_t node = nodes->group_of[ctx->job.rank];
    for (uint32_t i = 0; i < partition_group_size(nodes, node); i++)
        if (ctx->devices[partition_rank_at(nodes, node, i)].process !=
            ctx->devices[ctx->job.rank].process)
            return false;
    return true;
}

/* Another process would have to map a buffer that nobody has registered. Freeing that would then
 * give no memory back, and under a graph its reused address would reach the old memory. */
static uint32_t find_key(struct exec_context *ctx, const void *buffer, uint64_t bytes,
                         bool is_captured)
{
    uint32_t key = registry_find_key(ctx->links.registry, buffer, bytes);
    if (key != CHORALE_NO_KEY || (is_captured && !ctx->job.settings.graph_register) ||
        !node_is_one_process(ctx))
        return key;
    return registry_find_process_key(ctx->links.registry, buffer);
}

bool exec_find_keys(struct exec_context *ctx, const struct call *call, const struct plan *plan,
                    bool is_captured, struct direct_keys *keys)
{
    if (call->is_transformed || !exec_may_go_direct(ctx, plan) ||
        plan->message_bytes < ctx->job.settings.direct_bytes)
        return false;
    bool reads = plan->scatters_input, writes = plan->gathers_output;
    if (!ctx->layout.on_gpu && direct_only_routes(plan)) /* peers read it from the input */
        reads = true, writes = false;
    *keys = (struct direct_keys){
        reads ? find_key(ctx, call->input, plan->message_bytes, is_captured) : CHORALE_NO_KEY,
        writes ? find_key(ctx, call->output, plan->message_bytes, is_captured) : CHORALE_NO_KEY};
    return (!reads || keys->input) && (!writes || keys->output);
}
