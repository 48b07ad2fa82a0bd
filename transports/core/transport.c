#include "transports/core/transport.h"

#include "lib/status.h"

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
