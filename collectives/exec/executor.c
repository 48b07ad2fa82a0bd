#include "collectives/exec/executor.h"

#include "transports/registration/registry.h"

bool exec_find_keys(struct exec_context *ctx, const struct call *call, const struct plan *plan,
                    struct direct_keys *keys)
{
    if (!exec_may_go_direct(ctx, plan) || plan->message_bytes < ctx->job.settings.direct_bytes)
        return false;
    bool reads = plan->scatters_input, writes = plan->gathers_output;
    if (!ctx->layout.on_gpu && direct_only_routes(plan)) /* peers read it from the input */
        reads = true, writes = false;
    struct registry *registry = ctx->links.registry;
    *keys = (struct direct_keys){
        reads ? registry_find_key(registry, call->input, plan->message_bytes) : CHORALE_NO_KEY,
        writes ? registry_find_key(registry, call->output, plan->message_bytes) : CHORALE_NO_KEY};
    return (!reads || keys->input) && (!writes || keys->output);
}
