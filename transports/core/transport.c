#include "transports/core/transport.h"

#include "lib/parse.h"
#include "lib/status.h"
#include "lib/topology/figures.h"

/* Transports are compared by their time for one message of this size. */
#define TYPICAL_BYTES MIB

struct link_cost rdma_cost(struct path path)
{
    (void)path;
    return (struct link_cost){.hop_us = RDMA_HOP_US, .gb_s = RDMA_GB_S};
}

struct link_cost socket_cost(struct path path)
{
    (void)path;
    return (struct link_cost){.hop_us = SOCKET_HOP_US, .gb_s = SOCKET_GB_S};
}

static double typical_us(const struct transport *transport, struct path path)
{
    struct link_cost cost = transport->cost(path);
    return cost.hop_us + cost.poll_us + (cost.gb_s ? TYPICAL_BYTES / 1e3 / cost.gb_s : 0);
}

const struct transport *transports_pick(const struct transport *const *list,
                                        const struct device *device, struct path path, bool by_cost)
{
    const struct transport *best = NULL;
    for (; *list; list++) {
        const struct transport *each = *list;
        if (!transport_serves(each, device) || each->base_transport ||
            (each->mapped && path.kind == PATH_NETWORK))
            continue;
        if (!best || (by_cost && best->mapped && each->mapped &&
                      typical_us(each, path) < typical_us(best, path)))
            best = each;
    }
    return best;
}

bool transports_begin_with_net(const struct transport *const *list, const struct device *device)
{
    while (*list && !transport_serves(*list, device))
        list++;
    return *list && (*list)->net;
}

const struct transport *transports_find_multicast(const struct transport *const *list,
                                                  const struct device *device)
{
    while (*list && !((*list)->multicast && transport_serves(*list, device)))
        list++;
    return *list;
}

const struct transport *transports_find_copy_engine(const struct transport *const *list,
                                                    const struct device *device)
{
    while (*list && !((*list)->drives_streams && transport_serves(*list, device)))
        list++;
    return *list;
}

chorale_status transport_probe(const struct transport *transport, const struct device *device)
{
    if (!transport_serves(transport, device))
        return fail(CHORALE_ERR_UNAVAILABLE, "it is for %s ranks",
                    transport->serves_gpu ? "GPU" : "CPU");
    return transport->probe ? transport->probe(device) : CHORALE_OK;
}

bool transports_are_by_cost(const struct settings *settings)
{
    return !*settings->transports || parse_filter_exclusions(settings->transports);
}
