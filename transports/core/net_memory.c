#include "transports/core/net_memory.h"

#include "lib/device/memory.h"
#include "transports/core/net_rails.h"
#include "transports/core/net_state.h"

#define TABLE_BYTES (CHORALE_WINDOWS * sizeof(struct net_window))

bool net_has_writes(const struct net *net)
{
    return net && net->ctx.transport->net->register_memory;
}

chorale_status net_register(struct net *net, void *address, size_t bytes, struct net_region *region)
{
    const struct transport *transport = net->ctx.transport;
    *region = (struct net_region){0};
    if (!net_has_writes(net))
        return fail(CHORALE_ERR_UNAVAILABLE, "%s does not offer that", transport->name);
    struct pointer_info info;
    chorale_status status = memory_locate(address, &info);
    if (status != CHORALE_OK)
        return status;
    if (info.kind == CHORALE_MEM_MANAGED)
        return fail(CHORALE_ERR_UNAVAILABLE, "managed memory may move");
    return transport->net->register_memory(&net->ctx, address, bytes,
                                           info.kind == CHORALE_MEM_DEVICE, region);
}

void net_deregister(struct net *net, struct net_region *region)
{
    if (!region->state)
        return;
    net->ctx.transport->net->deregister_memory(region);
    region->state = NULL;
}

/* With the lock for creating connections. */
static chorale_status require_table(struct net *net)
{
    if (net->windows.table)
        return CHORALE_OK;
    const struct device *device = net->ctx.device;
    void *table = NULL;
    chorale_status status = device->ops->allocate(device, MEMORY_HOST, TABLE_BYTES, &table);
    net->windows.table = table;
    return status;
}

chorale_status net_prepare_window(struct net *net, void *address, size_t bytes,
                                  struct net_region *region)
{
    *region = (struct net_region){0};
    pthread_mutex_lock(&net->create_lock);
    chorale_status status = require_table(net);
    pthread_mutex_unlock(&net->create_lock);
    if (status != CHORALE_OK || net->windows.is_revoked)
        return status;
    return net_register(net, address, bytes, region);
}

void net_open_window(struct net *net, uint32_t key, struct net_region region)
{
    struct net_window *window = &net->windows.table[key % CHORALE_WINDOWS];
    pthread_mutex_lock(&net->windows.lock);
    if (net->windows.is_revoked) {
        net_deregister(net, &region);
    } else {
        window->region = region;
        chorale_semaphore_fence();
        chorale_semaphore_set(&window->key, key);
    }
    pthread_mutex_unlock(&net->windows.lock);
}

static void close_window(struct net *net, struct net_window *window)
{
    chorale_semaphore_set(&window->key, CHORALE_NO_KEY);
    net_deregister(net, &window->region);
}

void net_close_window(struct net *net, uint32_t key)
{
    pthread_mutex_lock(&net->windows.lock);
    if (net->windows.table)
        close_window(net, &net->windows.table[key % CHORALE_WINDOWS]);
    pthread_mutex_unlock(&net->windows.lock);
}

void net_revoke_windows(struct net *net)
{
    if (!net)
        return;
    pthread_mutex_lock(&net->windows.lock);
    struct net_window *table = net->windows.is_revoked ? NULL : net->windows.table;
    for (uint32_t i = 0; table && i < CHORALE_WINDOWS; i++)
        close_window(net, &table[i]);
    net->windows.is_revoked = true;
    pthread_mutex_unlock(&net->windows.lock);
}

void net_windows_close(struct net *net)
{
    net_revoke_windows(net);
    net->ctx.device->ops->release(net->ctx.device, MEMORY_HOST, TABLE_BYTES, net->windows.table);
}

static size_t writes_bytes(const struct net_conn *conn, uint64_t slot_stride)
{
    return sizeof(struct chorale_link_writes) +
           divide_up(conn->box_bytes, slot_stride) * sizeof(struct net_slot_write);
}

chorale_status net_writes_open(struct net *net, struct net_conn *conn)
{
    uint64_t stride = net->box_needs[net_conn_kind(conn)].write_stride;
    if (!stride || !net_has_writes(net) || net_crosses_rails(net->ctx.job, conn->link.peer))
        return CHORALE_OK;
    const struct device *device = net->ctx.device;
    void *memory = NULL;
    chorale_status status = require_table(net);
    if (status == CHORALE_OK)
        status = device->ops->allocate(device, MEMORY_HOST, writes_bytes(conn, stride), &memory);
    if (status != CHORALE_OK)
        return status;
    struct chorale_link_writes *writes = conn->link.writes = memory;
    *writes = (struct chorale_link_writes){net->windows.table, (void *)(writes + 1), stride};
    return CHORALE_OK;
}

void net_writes_close(struct net *net, struct net_conn *conn)
{
    const struct device *device = net->ctx.device;
    if (conn->link.writes)
        device->ops->release(device, MEMORY_HOST,
                             writes_bytes(conn, conn->link.writes->slot_stride), conn->link.writes);
}
