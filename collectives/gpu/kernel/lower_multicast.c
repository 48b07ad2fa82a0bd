#include "collectives/gpu/kernel/lower.h"

#include "transports/registration/registry.h"

#define VECTOR_BYTES 16

/* An average does not: the switch would round the sum before it could be divided. */
bool multicast_suits(const struct call *call, const struct outline *outline)
{
    return !outline->folds || (call->op == CHORALE_SUM && type_is_common(call->type));
}

/* The switch moves whole vectors, so it can only use buffers that are made of them. */
static bool find_keys(struct workshop *shop, const struct outline *outline, struct call_args *call)
{
    uint64_t bits = (outline->folds ? call->input : 0) | (outline->spreads ? call->output : 0) |
                    outline->part_bytes | outline->message_bytes;
    if (bits % VECTOR_BYTES || outline->message_bytes < shop->job.settings.direct_bytes)
        return false;
    struct registry *registry = shop->links.registry;
    if (outline->folds)
        call->keys.input =
            registry_find_key(registry, chorale_address(call->input), outline->message_bytes);
    if (outline->spreads)
        call->keys.output =
            registry_find_key(registry, chorale_address(call->output), outline->message_bytes);
    return call->keys.input || call->keys.output;
}

void lower_to_multicast(struct workshop *shop, struct multicast_args *args)
{
    const struct layout *layout = &shop->layout;
    const struct multicast *multicast = &shop->links.multicast;
    const struct outline *outline = &args->outline;
    struct call_args *call = &args->call;
    call->input -= outline->input_origin;
    call->output -= outline->output_origin;
    call->tiling = layout_even_tiling(layout, outline->part_bytes,
                                      layout->multicast_half_bytes / outline->parts);
    call->offers = multicast->windows && find_keys(shop, outline, call);
    args->own = multicast->own;
    args->all = multicast->all;
    args->windows = multicast->windows;
    args->musters_offset = layout->musters_offset;
    args->half_bytes = layout->multicast_half_bytes;
}
