/* Setting up the worker and the connections. */
#include "transports/ucx/ucx.h"

#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/parse.h"
#include "lib/topology/rdma_devices.h"

#define CLOSING_NS SECOND

/* The conn_info of this transport. The worker's address and the packed key follow. */
struct ucx_info {
    uint64_t inbox;
    uint64_t address_bytes;
};

/* Loading UCX installs its signal handlers and memory hooks, and over sockets it is slower than the
 * tcp transport. */
static chorale_status ucx_recommend(const struct settings *settings)
{
    (void)settings;
    return rdma_devices_exist() ? CHORALE_OK
                                : fail(CHORALE_ERR_UNAVAILABLE,
                                       "without an RDMA device, it is used only if it is named");
}

static chorale_status ucx_probe(const struct device *device)
{
    (void)device;
    return ucp_load();
}

/* All RDMA ports, and the interfaces that the filter admits. */
static ucs_status_t limit_devices(const char *ifnames, ucp_config_t *config)
{
    char devices[4 * KIB] = "";
    rdma_devices_list_ports(devices, sizeof devices);
    struct if_nameindex *interfaces = if_nameindex();
    if (!interfaces)
        return UCS_ERR_NO_MEMORY;
    for (const struct if_nameindex *each = interfaces; each->if_name; each++)
        if (parse_filter_admits(ifnames, each->if_name, NULL))
            text_append(devices, sizeof devices, ",%s", each->if_name);
    if_freenameindex(interfaces);
    return *devices ? ucp.ucp_config_modify(config, "NET_DEVICES", devices + 1) : UCS_ERR_NO_DEVICE;
}

/* The user's own UCX_* variables come first. Unless UCX is named, it is left no sockets, so that a
 * job whose RDMA does not work goes on to the tcp transport. */
static ucs_status_t open_context(const struct settings *settings, struct ucx *ucx)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_RMA | UCP_FEATURE_AM};
    ucp_config_t *config;
    ucs_status_t result = ucp.ucp_config_read(NULL, NULL, &config);
    if (result != UCS_OK)
        return result;
    if (!parse_filter_names(settings->transports, "ucx") && !environment_has("UCX_TLS"))
        result = ucp.ucp_config_modify(config, "TLS", "^tcp");
    if (result == UCS_OK && *settings->ifname && !environment_has("UCX_NET_DEVICES"))
        result = limit_devices(settings->ifname, config);
    if (result == UCS_OK)
        result = ucp.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, config, &ucx->context);
    ucp.ucp_config_release(config);
    return result;
}

static chorale_status ucx_open(struct net_context *ctx)
{
    struct ucx *ucx = ctx->state = calloc(1, sizeof *ucx);
    if (!ucx)
        return fail_memory("the ucx transport");
    ucp_worker_params_t worker = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = FRAME_AM_ID,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = ucx_handle_frame,
        .arg = ctx};
    ucs_status_t result = open_context(&ctx->job->settings, ucx);
    if (result == UCS_OK)
        result = ucp.ucp_worker_create(ucx->context, &worker, &ucx->worker);
    if (result == UCS_OK)
        result = ucp.ucp_worker_set_am_recv_handler(ucx->worker, &handler);
    if (result == UCS_OK)
        result = ucp.ucp_worker_get_address(ucx->worker, &ucx->address, &ucx->address_bytes);
    if (result == UCS_OK)
        result = ucp_create_copied_type(&ucx->copied_type);
    return ucp_check(result, "starting UCX");
}

static chorale_status write_conn_info(const struct ucx *ucx, const struct net_conn *conn,
                                      struct conn_info *own)
{
    const struct ucx_conn *ucx_conn = conn->state;
    struct ucx_info info = {(uintptr_t)conn->link.inbox, ucx->address_bytes};
    void *key;
    size_t key_bytes;
    chorale_status status = ucp_check(
        ucp.ucp_rkey_pack(ucx->context, ucx_conn->memory, &key, &key_bytes), "packing a key");
    if (status != CHORALE_OK)
        return status;
    own->bytes = sizeof info + ucx->address_bytes + key_bytes;
    if (own->bytes <= sizeof own->data) {
        char *end = mempcpy(own->data, &info, sizeof info);
        memcpy(mempcpy(end, ucx->address, ucx->address_bytes), key, key_bytes);
    } else {
        status = fail(CHORALE_ERR_SYSTEM, "UCX has too many devices; UCX_NET_DEVICES picks some");
    }
    ucp.ucp_rkey_buffer_release(key);
    return status;
}

static chorale_status ucx_attach(struct net_context *ctx, struct net_conn *conn,
                                 struct conn_info *own)
{
    const struct ucx *ucx = ctx->state;
    struct ucx_conn *ucx_conn = conn->state = calloc(1, sizeof *ucx_conn);
    if (!ucx_conn)
        return fail_memory("a link");
    ucx_conn->ctx = ctx;
    /* Giving the memory type keeps UCX from calling CUDA, which the proxy must not do. */
    ucp_mem_map_params_t boxes = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                  .address = conn->link.inbox,
                                  .length = 2 * conn->box_bytes,
                                  .memory_type = UCS_MEMORY_TYPE_HOST};
    ucs_status_t result = ucp.ucp_mem_map(ucx->context, &boxes, &ucx_conn->memory);
    if (result != UCS_OK)
        return fail(CHORALE_ERR_SYSTEM, "registering %zu bytes with UCX: %s%s", boxes.length,
                    ucp.ucs_status_string(result), host_memlock_hint().text);
    return write_conn_info(ucx, conn, own);
}

/* The link that has made the endpoint to this one's peer, or NULL. */
static const struct ucx_conn *find_endpoint_owner(const struct net_conn *conn)
{
    const struct net_context *ctx = ((struct ucx_conn *)conn->state)->ctx;
    for (uint32_t kind = 0; kind < NET_LINK_KINDS; kind++) {
        const struct net_conn *other = ctx->conns[net_link_number(conn->link.peer, kind)];
        if (other && other->state && ((struct ucx_conn *)other->state)->owns_endpoint)
            return other->state;
    }
    return NULL;
}

static void on_endpoint_error(void *context, ucp_ep_h endpoint, ucs_status_t result)
{
    (void)endpoint;
    const struct net_conn *owner = context;
    net_break_peer(((struct ucx_conn *)owner->state)->ctx, owner->link.peer,
                   ucp_check(result, "its endpoint"));
}

/* Parses the endpoint's description, because only later UCX releases have a query for its
 * transport. */
static bool is_on_sockets(ucp_ep_h endpoint)
{
    char text[2048] = "", first_lane[64] = "";
    FILE *stream = fmemopen(text, sizeof text - 1, "w");
    if (stream) {
        ucp.ucp_ep_print_info(endpoint, stream);
        fclose(stream);
    }
    const char *lane = strstr(text, "lane[0]:");
    return lane && sscanf(lane, "%*s %63s", first_lane) == 1 && strstr(first_lane, ":tcp/");
}

static chorale_status ucx_join(struct net_context *ctx, struct net_conn *conn,
                               const struct conn_info *remote)
{
    const struct ucx *ucx = ctx->state;
    struct ucx_conn *ucx_conn = conn->state;
    struct ucx_info info;
    memcpy(&info, remote->data, sizeof info);
    if (remote->bytes < sizeof info || info.address_bytes > remote->bytes - sizeof info)
        return fail(CHORALE_ERR_PEER, "its connection info is invalid");
    const char *address = remote->data + sizeof info;
    ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                          UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                          UCP_EP_PARAM_FIELD_ERR_HANDLER,
                            .address = (const ucp_address_t *)address,
                            .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                            .err_handler = {on_endpoint_error, conn}};
    ucx_conn->peer_inbox = info.inbox;
    const struct ucx_conn *owner = find_endpoint_owner(conn);
    ucx_conn->endpoint = owner ? owner->endpoint : NULL;
    ucs_status_t result =
        owner ? UCS_OK : ucp.ucp_ep_create(ucx->worker, &peer, &ucx_conn->endpoint);
    ucx_conn->owns_endpoint = !owner && result == UCS_OK;
    if (result == UCS_OK)
        ucx_conn->first_flush = ucp.ucp_ep_flush_nbx(ucx_conn->endpoint, &(ucp_request_param_t){0});
    conn->in_flight = result == UCS_OK;
    ucx_conn->is_on_sockets = result == UCS_OK && is_on_sockets(ucx_conn->endpoint);
    if (result == UCS_OK)
        result = ucp.ucp_ep_rkey_unpack(ucx_conn->endpoint, address + info.address_bytes,
                                        &ucx_conn->key);
    return ucp_check(result, "making an endpoint");
}

static void ucx_detach(struct net_context *ctx, struct net_conn *conn)
{
    struct ucx *ucx = ctx->state;
    struct ucx_conn *ucx_conn = conn->state;
    if (ucx_conn->owns_endpoint)
        ucx->is_in_wireup |=
            ucx_conn->is_on_sockets && ucp_poll(&ucx_conn->first_flush) == UCS_INPROGRESS;
    else if (!find_endpoint_owner(conn))
        ucx->is_in_wireup |= conn->has_sent_info; /* the peer may have begun */
    if (ucx_conn->key && !conn->in_flight) {      /* otherwise a put may need it until the end */
        ucp.ucp_rkey_destroy(ucx_conn->key);
        ucx_conn->key = NULL;
    }
    conn->zero_copy_range_count = 0;
    SLIST_INSERT_HEAD(&ucx->closing, ucx_conn, in_closing);
}

/* Closes by force, since a graceful close needs the peers. The worker makes no progress until every
 * close has started, because after a failure the user's zero-copy buffers may be gone. */
static void close_endpoints(const struct ucx *ucx)
{
    static const ucp_request_param_t params = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                               .flags = UCP_EP_CLOSE_FLAG_FORCE};
    struct ucx_conn *ucx_conn;
    SLIST_FOREACH (ucx_conn, &ucx->closing, in_closing)
        if (ucx_conn->owns_endpoint)
            ucx_conn->closure = ucp.ucp_ep_close_nbx(ucx_conn->endpoint, &params);
    uint64_t end_ns = deadline_after(CLOSING_NS);
    SLIST_FOREACH (ucx_conn, &ucx->closing, in_closing)
        while (ucp_poll(&ucx_conn->closure) == UCS_INPROGRESS && clock_ns() < end_ns)
            ucp.ucp_worker_progress(ucx->worker);
    SLIST_FOREACH (ucx_conn, &ucx->closing, in_closing) {
        ucp_release_request(ucx_conn->closure);
        ucp_release_request(ucx_conn->first_flush);
        for (size_t i = 0; i < RING_OPS; i++)
            ucp_release_request(ucx_conn->ops[i].request);
        if (ucx_conn->key)
            ucp.ucp_rkey_destroy(ucx_conn->key);
    }
}

static void ucx_close(struct net_context *ctx)
{
    static _Atomic(struct ucx *) abandoned;
    struct ucx *ucx = ctx->state;
    /* Closing an endpoint in the middle of UCX's own handshake can abort the process. */
    if (ucx->is_in_wireup) {
        ctx->boxes_are_in_use = true;
        ucx->next = atomic_exchange(&abandoned, ucx);
        return;
    }
    close_endpoints(ucx);
    if (ucx->address)
        ucp.ucp_worker_release_address(ucx->worker, ucx->address);
    if (ucx->worker)
        ucp.ucp_worker_destroy(ucx->worker);
    for (struct ucx_conn *ucx_conn; (ucx_conn = SLIST_FIRST(&ucx->closing));) {
        SLIST_REMOVE_HEAD(&ucx->closing, in_closing);
        if (ucx_conn->memory)
            ucp.ucp_mem_unmap(ucx->context, ucx_conn->memory);
        free(ucx_conn);
    }
    if (ucx->copied_type)
        ucp.ucp_dt_destroy(ucx->copied_type);
    if (ucx->context)
        ucp.ucp_cleanup(ucx->context);
    free(ucx);
}

static const struct net_ops ucx_ops = {.needs_self_test = true,
                                       .has_zero_copy = true,
                                       .open = ucx_open,
                                       .attach = ucx_attach,
                                       .join = ucx_join,
                                       .send = ucx_send,
                                       .receive = ucx_receive,
                                       .has_unsent = ucx_has_unsent,
                                       .detach = ucx_detach,
                                       .close = ucx_close};

const struct transport ucx_transport = {.name = "ucx",
                                        .cost = rdma_cost,
                                        .serves_cpu = true,
                                        .serves_gpu = true,
                                        .probe = ucx_probe,
                                        .recommend = ucx_recommend,
                                        .net = &ucx_ops};
