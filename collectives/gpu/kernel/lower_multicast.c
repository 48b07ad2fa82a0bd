#include "collectives/gpu/kernel/lower.h"

#include "transports/registration/registry.h"

#define VECTOR_BYTES 16

/* An average does not: the switch would round the sum before it could be divided. */
bool multicast_suits(const struct call *call, const struct flat_plan *flat_plan)
{
    return !flat_plan->reduces || (call->op == CHORALE_SUM && type_is_common(call->type));
}

/* The switch moves whole vectors, so it can only use buffers that are made of them. */
static bool find_keys(struct exec_context *ctx, const struct flat_plan *flat_plan,
                      struct call_args *call)
{
    uint64_t bits = (flat_plan->reduces ? call->input : 0) |
                    (flat_plan->spreads ? call->output : 0) | flat_plan->part_bytes |
                    flat_plan->message_bytes;
    if (bits % VECTOR_BYTES || flat_plan->message_bytes < ctx->job.settings.direct_bytes)
        return false;
    struct registry *registry = ctx->links.registry;
    if (flat_plan->reduces)
        call->keys.input =
            registry_find_key(registry, chorale_address(call->input), flat_plan->message_bytes);
    if (flat_plan->spreads)
        call->keys.output =
            registry_find_key(registry, chorale_address(call->output), flat_plan->message_bytes);
    return call->keys.input || call->keys.output;
}

void lower_to_multicast(struct exec_context *ctx, struct multicast_args *args)
{
    const struct inbox_layout *layout = &ctx->layout;
    const struct multicast *multicast = &ctx->links.multicast;
    const struct flat_plan *flat_plan = &args->flat_plan;
    struct call_args *call = &args->call;
    call->input -= flat_plan->input_origin;
    call->output -= flat_plan->output_origin;
    call->tiling = inbox_even_tiling(layout, flat_plan->part_bytes,
                                     layout->multicast_half_bytes / flat_plan->parts);
    call->offers = multicast->windows && find_keys(ctx, flat_plan, call);
    args->own = multicast->own;
    args->all = multicast->all;
    args->windows = multicast->windows;
    args->barriers_offset = layout->barriers_offset;
    args->half_bytes = layout->multicast_half_bytes;
}
