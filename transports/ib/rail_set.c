#include "transports/ib/rail_set.h"

#include <stdlib.h>

#include "transports/core/net_rails.h"
#include "transports/ib/loopback.h"
#include "transports/ib/recv_queue.h"

chorale_status rail_set_open(struct net_context *ctx, uint64_t port_bits, struct rail_set **out)
{
    const struct settings *settings = &ctx->job->settings;
    struct rail_set *set = *out = calloc(1, sizeof *set);
    if (!set)
        return fail_memory("the ib transport");
    set->ctx = ctx;
    set->port_bits = port_bits;
    struct port ports[MAX_RAILS];
    chorale_status status = ports_open(settings, ctx->device, port_bits, ports, &set->rail_count);
    for (uint32_t i = 0; i < set->rail_count; i++) {
        set->rails[i].port = ports[i];
        if (status == CHORALE_OK)
            status = rail_open(settings, &set->rails[i]);
        if (status == CHORALE_OK)
            status = recv_queue_open(&set->rails[i]);
    }
    if (status != CHORALE_OK) {
        rail_set_close(set);
        *out = NULL;
    }
    return status;
}

void rail_set_close(struct rail_set *set)
{
    loopback_close(set->loopback);
    for (uint32_t i = 0; i < set->rail_count; i++) {
        recv_queue_close(&set->rails[i]);
        rail_close(&set->rails[i]);
    }
    free(set);
}

chorale_status rail_set_find(struct net_context *ctx, uint32_t peer, struct rail_set **out)
{
    struct rail_set *own = *out = ctx->state;
    if (!net_borrows_ports(ctx->job, peer))
        return CHORALE_OK;
    uint64_t port_bits = ctx->job->ranks[peer].port_bits;
    struct rail_set **place = &own->next;
    while (*place && (*place)->port_bits != port_bits)
        place = &(*place)->next;
    chorale_status status = *place ? CHORALE_OK : rail_set_open(ctx, port_bits, place);
    *out = *place;
    return status;
}
