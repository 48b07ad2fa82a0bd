/* Lowers a flat plan to the arguments of multicast.cu. */
#include "collectives/gpu/kernel/lower.h"

#include "transports/registration/registry.h"

#define VECTOR_BYTES 16

/* Finds the buffers' registrations, for a call with no staging. The switch moves only whole,
 * aligned vectors. */
static bool find_keys(struct exec_context *ctx, const struct flat_plan *flat,
                      struct call_args *call)
{
    uint64_t bits = (flat->reduces ? call->input : 0) | (flat->broadcasts ? call->output : 0) |
                    flat->part_bytes | flat->message_bytes;
    if (bits % VECTOR_BYTES || flat->message_bytes < ctx->job.settings.direct_bytes)
        return false;
    struct registry *registry = ctx->links.registry;
    if (flat->reduces)
        call->keys.input =
            registry_find_key(registry, chorale_address(call->input), flat->message_bytes);
    if (flat->broadcasts)
        call->keys.output =
            registry_find_key(registry, chorale_address(call->output), flat->message_bytes);
    return call->keys.input || call->keys.output;
}

void lower_to_multicast(struct exec_context *ctx, struct multicast_args *args)
{
    const struct inbox_layout *layout = &ctx->layout;
    const struct multicast *multicast = &ctx->links.multicast;
    const struct flat_plan *flat = &args->flat_plan;
    struct call_args *call = &args->call;
    call->input -= flat->input_origin;
    call->output -= flat->output_origin;
    call->tiling =
        inbox_even_tiling(layout, flat->part_bytes, layout->multicast.half_bytes / flat->parts);
    call->may_go_direct = multicast->windows && find_keys(ctx, flat, call);
    args->own = multicast->own;
    args->all = multicast->all;
    args->windows = multicast->windows;
    args->barriers_offset = layout->barriers_offset;
    args->slots_offset = layout->multicast.slots_offset;
    args->half_bytes = layout->multicast.half_bytes;
}
