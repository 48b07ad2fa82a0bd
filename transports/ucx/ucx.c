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

static chorale_status ucx_open(struct fabric *fabric)
{
    struct ucx *ucx = fabric->state = calloc(1, sizeof *ucx);
    if (!ucx)
        return fail_memory("the ucx transport");
    ucp_params_t wishes = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_RMA | UCP_FEATURE_AM};
    ucp_worker_params_t worker = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = FRAME_MESSAGE,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = ucx_take_frame,
        .arg = fabric};
    ucs_status_t result =
        ucp.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wishes, NULL, &ucx->context);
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

static chorale_status write_greeting(const struct ucx *ucx, const struct wire *wire,
                                     struct greeting *own)
{
    const struct channel *channel = wire->state;
    struct card card = {(uintptr_t)wire->link.inbox, ucx->address_bytes};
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

static chorale_status ucx_attach(struct fabric *fabric, struct wire *wire, struct greeting *own)
{
    const struct ucx *ucx = fabric->state;
    struct channel *channel = wire->state = calloc(1, sizeof *channel);
    if (!channel)
        return fail_memory("a link");
    channel->fabric = fabric;
    /* Saying what it is spares UCX from asking CUDA, which the proxy must not do. */
    ucp_mem_map_params_t boxes = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                  .address = wire->link.inbox,
                                  .length = 2 * fabric->box_bytes,
                                  .memory_type = UCS_MEMORY_TYPE_HOST};
    ucs_status_t result = ucp.ucp_mem_map(ucx->context, &boxes, &channel->memory);
    if (result != UCS_OK)
        return fail(CHORALE_ERR_SYSTEM, "registering %zu bytes with UCX: %s%s", boxes.length,
                    ucp.ucs_status_string(result), host_advise_on_locking().text);
    return write_greeting(ucx, wire, own);
}

static void note_failure(void *context, ucp_ep_h endpoint, ucs_status_t result)
{
    (void)endpoint;
    struct wire *wire = context;
    wire_break(((struct channel *)wire->state)->fabric, wire, ucp_check(result, "its endpoint"));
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

static chorale_status ucx_join(struct fabric *fabric, struct wire *wire,
                               const struct greeting *theirs)
{
    const struct ucx *ucx = fabric->state;
    struct channel *channel = wire->state;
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
                            .err_handler = {note_failure, wire}};
    channel->peer_inbox = card.inbox;
    ucs_status_t result = ucp.ucp_ep_create(ucx->worker, &peer, &channel->endpoint);
    if (result == UCS_OK)
        channel->first_flush = ucp.ucp_ep_flush_nbx(channel->endpoint, &(ucp_request_param_t){0});
    wire->in_flight = result == UCS_OK;
    channel->is_on_sockets = result == UCS_OK && is_on_sockets(channel->endpoint);
    if (result == UCS_OK)
        result =
            ucp.ucp_ep_rkey_unpack(channel->endpoint, address + card.address_bytes, &channel->key);
    return ucp_check(result, "making an endpoint");
}

static void ucx_detach(struct fabric *fabric, struct wire *wire)
{
    struct ucx *ucx = fabric->state;
    struct channel *channel = wire->state;
    ucx->is_wiring_up |= channel->endpoint ? channel->is_on_sockets &&
                                                 ucp_poll(&channel->first_flush) == UCS_INPROGRESS
                                           : wire->out_fd >= 0; /* the peer may have begun */
    if (channel->key && !wire->in_flight) { /* otherwise a put may need it until the end */
        ucp.ucp_rkey_destroy(channel->key);
        channel->key = NULL;
    }
    wire->diversion_count = 0;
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

static void ucx_close(struct fabric *fabric)
{
    static _Atomic(struct ucx *) abandoned;
    struct ucx *ucx = fabric->state;
    /* Closing an endpoint in the middle of UCX's own handshake can abort the process. */
    if (ucx->is_wiring_up) {
        fabric->boxes_are_in_use = true;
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

static const struct posted_ops ucx_ops = {.needs_trial = true,
                                          .diverts = true,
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
                                        .posted = &ucx_ops};
