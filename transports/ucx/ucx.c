/* Setting up the worker and the wires. */
#include "transports/ucx/ucx.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CLOSING_NS SECOND

/* The greeting. The worker's address and the packed key follow. */
struct card {
    uint64_t inbox;
    uint64_t address_bytes;
};

/* Loading UCX installs its signal handlers and memory hooks, and over sockets it is the slower. */
static chorale_status ucx_recommend(void)
{
    DIR *devices = opendir("/sys/class/infiniband");
    const struct dirent *entry = NULL;
    while (devices && (entry = readdir(devices)) && entry->d_name[0] == '.')
        ;
    bool has_one = entry;
    if (devices)
        closedir(devices);
    return has_one ? CHORALE_OK
                   : fail(CHORALE_ERR_UNAVAILABLE,
                          "without an RDMA device, it is used only if it is named");
}

static chorale_status ucx_probe(const struct device *device)
{
    (void)device;
    return ucp_load();
}

static chorale_status ucx_open(struct net_context *net_context)
{
    struct ucx *ucx = net_context->state = calloc(1, sizeof *ucx);
    if (!ucx)
        return fail_memory("the ucx transport");
    ucp_params_t comm_options = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_RMA | UCP_FEATURE_AM};
    ucp_worker_params_t worker = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = FRAME_MESSAGE,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = ucx_take_frame,
        .arg = net_context};
    ucs_status_t result =
        ucp.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &comm_options, NULL, &ucx->context);
    if (result == UCS_OK)
        result = ucp.ucp_worker_create(ucx->context, &worker, &ucx->worker);
    if (result == UCS_OK)
        result = ucp.ucp_worker_set_am_recv_handler(ucx->worker, &handler);
    if (result == UCS_OK)
        result = ucp.ucp_worker_get_address(ucx->worker, &ucx->address, &ucx->address_bytes);
    if (result == UCS_OK)
        result = ucp_create_copied_type(&ucx->copied);
    return ucp_check(result, "starting UCX");
}

static chorale_status write_conn_info(const struct ucx *ucx, const struct net_conn *net_conn,
                                      struct conn_info *own)
{
    const struct channel *channel = net_conn->state;
    struct card card = {(uintptr_t)net_conn->link.inbox, ucx->address_bytes};
    void *key;
    size_t key_bytes;
    chorale_status status = ucp_check(
        ucp.ucp_rkey_pack(ucx->context, channel->memory, &key, &key_bytes), "packing a key");
    if (status != CHORALE_OK)
        return status;
    own->bytes = sizeof card + ucx->address_bytes + key_bytes;
    if (own->bytes <= sizeof own->data) {
        char *end = mempcpy(own->data, &card, sizeof card);
        memcpy(mempcpy(end, ucx->address, ucx->address_bytes), key, key_bytes);
    } else {
        status = fail(CHORALE_ERR_SYSTEM, "UCX has too many devices; UCX_NET_DEVICES picks some");
    }
    ucp.ucp_rkey_buffer_release(key);
    return status;
}

static chorale_status ucx_attach(struct net_context *net_context, struct net_conn *net_conn,
                                 struct conn_info *own)
{
    const struct ucx *ucx = net_context->state;
    struct channel *channel = net_conn->state = calloc(1, sizeof *channel);
    if (!channel)
        return fail_memory("a link");
    channel->net_context = net_context;
    /* Saying what it is spares UCX from asking CUDA, which the proxy must not do. */
    ucp_mem_map_params_t boxes = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                  .address = net_conn->link.inbox,
                                  .length = 2 * net_context->box_bytes,
                                  .memory_type = UCS_MEMORY_TYPE_HOST};
    ucs_status_t result = ucp.ucp_mem_map(ucx->context, &boxes, &channel->memory);
    if (result != UCS_OK)
        return fail(CHORALE_ERR_SYSTEM, "registering %zu bytes with UCX: %s%s", boxes.length,
                    ucp.ucs_status_string(result), host_memlock_hint().text);
    return write_conn_info(ucx, net_conn, own);
}

static void note_failure(void *context, ucp_ep_h endpoint, ucs_status_t result)
{
    (void)endpoint;
    struct net_conn *net_conn = context;
    net_conn_break(((struct channel *)net_conn->state)->net_context, net_conn,
                   ucp_check(result, "its endpoint"));
}

/* Only later releases have a query for this. */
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

static chorale_status ucx_join(struct net_context *net_context, struct net_conn *net_conn,
                               const struct conn_info *theirs)
{
    const struct ucx *ucx = net_context->state;
    struct channel *channel = net_conn->state;
    struct card card;
    memcpy(&card, theirs->data, sizeof card);
    if (theirs->bytes < sizeof card || card.address_bytes > theirs->bytes - sizeof card)
        return fail(CHORALE_ERR_PEER, "its greeting makes no sense");
    const char *address = theirs->data + sizeof card;
    ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                          UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                          UCP_EP_PARAM_FIELD_ERR_HANDLER,
                            .address = (const ucp_address_t *)address,
                            .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                            .err_handler = {note_failure, net_conn}};
    channel->peer_inbox = card.inbox;
    ucs_status_t result = ucp.ucp_ep_create(ucx->worker, &peer, &channel->endpoint);
    if (result == UCS_OK)
        channel->first_flush = ucp.ucp_ep_flush_nbx(channel->endpoint, &(ucp_request_param_t){0});
    net_conn->in_flight = result == UCS_OK;
    channel->is_on_sockets = result == UCS_OK && is_on_sockets(channel->endpoint);
    if (result == UCS_OK)
        result =
            ucp.ucp_ep_rkey_unpack(channel->endpoint, address + card.address_bytes, &channel->key);
    return ucp_check(result, "making an endpoint");
}

static void ucx_detach(struct net_context *net_context, struct net_conn *net_conn)
{
    struct ucx *ucx = net_context->state;
    struct channel *channel = net_conn->state;
    ucx->is_link_table_up |=
        channel->endpoint
            ? channel->is_on_sockets && ucp_poll(&channel->first_flush) == UCS_INPROGRESS
            : net_conn->out_fd >= 0;            /* the peer may have begun */
    if (channel->key && !net_conn->in_flight) { /* otherwise a put may need it until the end */
        ucp.ucp_rkey_destroy(channel->key);
        channel->key = NULL;
    }
    net_conn->zero_copy_range_count = 0;
    channel->next = ucx->closing;
    ucx->closing = channel;
}

/* Anything gentler would need the peers. Nothing progresses until all have been told, since after a
 * failure their diverted memory may be gone. */
static void close_endpoints(const struct ucx *ucx)
{
    static const ucp_request_param_t by_force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                                 .flags = UCP_EP_CLOSE_FLAG_FORCE};
    for (struct channel *channel = ucx->closing; channel; channel = channel->next)
        if (channel->endpoint)
            channel->closure = ucp.ucp_ep_close_nbx(channel->endpoint, &by_force);
    uint64_t end_ns = deadline_after(CLOSING_NS);
    for (struct channel *channel = ucx->closing; channel; channel = channel->next) {
        while (ucp_poll(&channel->closure) == UCS_INPROGRESS && clock_ns() < end_ns)
            ucp.ucp_worker_progress(ucx->worker);
        ucp_let_go(channel->closure);
        ucp_let_go(channel->first_flush);
        for (size_t i = 0; i < WINDOW; i++)
            ucp_let_go(channel->parcels[i].request);
        if (channel->key)
            ucp.ucp_rkey_destroy(channel->key);
    }
}

static void ucx_close(struct net_context *net_context)
{
    static _Atomic(struct ucx *) abandoned;
    struct ucx *ucx = net_context->state;
    /* Closing an endpoint in the middle of UCX's own handshake can abort the process. */
    if (ucx->is_link_table_up) {
        net_context->boxes_are_in_use = true;
        ucx->next = atomic_exchange(&abandoned, ucx);
        return;
    }
    close_endpoints(ucx);
    if (ucx->address)
        ucp.ucp_worker_release_address(ucx->worker, ucx->address);
    if (ucx->worker)
        ucp.ucp_worker_destroy(ucx->worker);
    for (struct channel *channel = ucx->closing, *next; channel; channel = next) {
        next = channel->next;
        if (channel->memory)
            ucp.ucp_mem_unmap(ucx->context, channel->memory);
        free(channel);
    }
    if (ucx->copied)
        ucp.ucp_dt_destroy(ucx->copied);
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
                                       .holds_back = ucx_holds_back,
                                       .detach = ucx_detach,
                                       .close = ucx_close};

const struct transport ucx_transport = {.name = "ucx",
                                        .serves_cpu = true,
                                        .serves_gpu = true,
                                        .probe = ucx_probe,
                                        .recommend = ucx_recommend,
                                        .net = &ucx_ops};
