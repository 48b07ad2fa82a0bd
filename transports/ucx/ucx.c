/* Any two ranks, over whatever UCX drives.
 *
 * A frame's bytes are put, and the endpoint is flushed. Once that is over, the frame follows as an
 * active message. A fence would save that round trip, but with several lanes it blocks, and no
 * abort could end it. Small frames take their bytes along, and go at once.
 *
 * Over sockets all frames do, and UCX is made to copy their bytes. It aborts the process there if
 * the peer goes in the middle of a put, which it only emulates, or of a send without a copy. */
#include <chorale/device/lane.h>
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "transports/ucx/library.h"
#include "transports/wire.h"

#define WINDOW 64
#define FRAME_MESSAGE 0
#define MOST_BYTES_ALONG (8 * KIB)
#define CLOSING_NS SECOND

struct ucx {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_datatype_t copied;
    ucp_address_t *address;
    size_t address_bytes;
    struct channel *closing; /* a list */
};

/* The greeting. The worker's address and the packed key follow. */
struct card {
    uint64_t inbox;
    uint64_t address_bytes;
};

/* An active message's header. If a frame's bytes are diverted, those before that come in it. */
struct label {
    struct frame frame;
    char head[sizeof(struct chorale_signature) + 8];
};

struct parcel {
    struct label label;
    struct iovec along;
    enum { PARCEL_WRITING, PARCEL_SIGNALLING, PARCEL_GONE } stage;
    ucs_status_ptr_t request; /* NULL once the stage is over */
};

struct channel {
    const struct fabric *fabric;
    ucp_mem_h memory;
    ucp_ep_h endpoint;
    ucp_rkey_h key;
    uint64_t peer_inbox;
    bool is_on_sockets;
    uint64_t started, ended, flushed; /* parcels */
    struct parcel parcels[WINDOW];
    ucs_status_ptr_t closure;
    struct channel *next;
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

/* Puts a frame's bytes where they belong, from `done` on. */
static void place_bytes(const struct wire *wire, const struct frame *frame, size_t done,
                        const char *source)
{
    for (struct iovec place; done < frame->bytes; done += place.iov_len, source += place.iov_len) {
        place = wire_locate(wire, frame, wire->link.inbox, done);
        if (place.iov_base != source)
            memcpy(place.iov_base, source, place.iov_len);
    }
}

static ucs_status_t take_frame(void *context, const void *header, size_t header_bytes, void *data,
                               size_t bytes, const ucp_am_recv_param_t *facts)
{
    (void)facts;
    struct label label;
    const struct frame *frame = &label.frame;
    size_t head_bytes = header_bytes - sizeof *frame;
    if (head_bytes > sizeof label.head)
        return UCS_OK;
    memcpy(&label, header, header_bytes);
    struct wire *wire = fabric_admit(context, frame);
    if (!wire || head_bytes + bytes != (bytes ? frame->bytes : 0))
        return UCS_OK;
    char *in_box = frame_data(frame, wire->link.inbox);
    memcpy(in_box, label.head, head_bytes);
    place_bytes(wire, frame, head_bytes, bytes ? data : in_box);
    wire_end_diversion(wire, frame, wire->link.inbox);
    /* UCP promises no order, so a credit may have been overtaken. */
    uint64_t before = *(uint64_t *)(wire->link.inbox + frame->offset);
    if (frame->bytes || (int64_t)(frame->value - before) > 0)
        wire_publish(wire, frame);
    return UCS_OK;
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
        .cb = take_frame,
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
    channel->is_on_sockets = result == UCS_OK && is_on_sockets(channel->endpoint);
    if (result == UCS_OK)
        result =
            ucp.ucp_ep_rkey_unpack(channel->endpoint, address + card.address_bytes, &channel->key);
    return ucp_check(result, "making an endpoint");
}

static ucs_status_t poll_request(ucs_status_ptr_t *request)
{
    bool is_request = UCS_PTR_IS_PTR(*request);
    ucs_status_t result =
        is_request ? ucp.ucp_request_check_status(*request) : UCS_PTR_STATUS(*request);
    if (result == UCS_INPROGRESS)
        return result;
    if (is_request)
        ucp.ucp_request_free(*request);
    *request = NULL;
    return result;
}

static void let_go(ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request))
        ucp.ucp_request_free(request);
}

/* Anything gentler would need the peer. Nothing progresses until all endpoints have had this, since
 * after a failure their diverted memory may be gone. */
static void ucx_detach(struct fabric *fabric, struct wire *wire)
{
    struct ucx *ucx = fabric->state;
    struct channel *channel = wire->state;
    if (channel->key && !wire->in_flight) { /* otherwise a put may need it until the end */
        ucp.ucp_rkey_destroy(channel->key);
        channel->key = NULL;
    }
    if (channel->endpoint)
        channel->closure = ucp.ucp_ep_close_nbx(
            channel->endpoint, &(ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                                      .flags = UCP_EP_CLOSE_FLAG_FORCE});
    wire->diversion_count = 0;
    channel->next = ucx->closing;
    ucx->closing = channel;
}

static void ucx_close(struct fabric *fabric)
{
    struct ucx *ucx = fabric->state;
    uint64_t end_ns = deadline_after(CLOSING_NS);
    for (struct channel *channel = ucx->closing; channel; channel = channel->next) {
        while (poll_request(&channel->closure) == UCS_INPROGRESS && clock_ns() < end_ns)
            ucp.ucp_worker_progress(ucx->worker);
        let_go(channel->closure);
        for (size_t i = 0; i < WINDOW; i++)
            let_go(channel->parcels[i].request);
        if (channel->key)
            ucp.ucp_rkey_destroy(channel->key);
    }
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

static void signal_parcel(const struct wire *wire, struct parcel *parcel, size_t head_bytes,
                          struct iovec along)
{
    const struct channel *channel = wire->state;
    ucp_request_param_t eagerly = {.op_attr_mask =
                                       UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                   .flags = UCP_AM_SEND_FLAG_EAGER,
                                   .datatype = ((struct ucx *)channel->fabric->state)->copied,
                                   .memory_type = UCS_MEMORY_TYPE_HOST};
    bool copies = channel->is_on_sockets && along.iov_len;
    eagerly.op_attr_mask |= copies ? UCP_OP_ATTR_FIELD_DATATYPE : 0;
    parcel->along = along;
    parcel->stage = PARCEL_SIGNALLING;
    parcel->request = ucp.ucp_am_send_nbx(
        channel->endpoint, FRAME_MESSAGE, &parcel->label, sizeof(struct frame) + head_bytes,
        copies ? &parcel->along : along.iov_base, copies ? 1 : along.iov_len, &eagerly);
}

static void write_parcel(const struct wire *wire, struct parcel *parcel)
{
    static const ucp_request_param_t from_host = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                                  .memory_type = UCS_MEMORY_TYPE_HOST};
    const struct channel *channel = wire->state;
    char *data = frame_data(&parcel->label.frame, wire->link.outbox);
    parcel->stage = PARCEL_WRITING;
    parcel->request = ucp.ucp_put_nbx(channel->endpoint, data, parcel->label.frame.bytes,
                                      channel->peer_inbox + (uint64_t)(data - wire->link.outbox),
                                      channel->key, &from_host);
    if (UCS_PTR_IS_ERR(parcel->request))
        return;
    let_go(parcel->request); /* the flush speaks for it */
    parcel->request = ucp.ucp_ep_flush_nbx(channel->endpoint, &(ucp_request_param_t){0});
}

static void start_parcel(struct wire *wire, const struct frame *frame, struct parcel *parcel)
{
    char *in_box = frame_data(frame, wire->link.outbox);
    struct iovec rest = wire_locate(wire, frame, wire->link.outbox, 0);
    size_t head_bytes = rest.iov_len < frame->bytes ? rest.iov_len : 0;
    if (head_bytes)
        rest = wire_locate(wire, frame, wire->link.outbox, head_bytes);
    wire_end_diversion(wire, frame, wire->link.outbox);
    parcel->label.frame = *frame;
    if (frame->bytes <= MOST_BYTES_ALONG || ((struct channel *)wire->state)->is_on_sockets) {
        memcpy(parcel->label.head, in_box, head_bytes);
        signal_parcel(wire, parcel, head_bytes, rest);
        return;
    }
    if (head_bytes) /* only the boxes are registered */
        memcpy(in_box + head_bytes, rest.iov_base, rest.iov_len);
    write_parcel(wire, parcel);
}

/* Returns whether it has reached another stage. */
static bool advance_parcel(const struct fabric *fabric, struct wire *wire, struct parcel *parcel)
{
    for (bool moved = false;; moved = true) {
        ucs_status_t result =
            parcel->stage == PARCEL_GONE ? UCS_INPROGRESS : poll_request(&parcel->request);
        if (result == UCS_INPROGRESS)
            return moved;
        if (result != UCS_OK)
            wire_break(fabric, wire, ucp_check(result, "sending"));
        if (result == UCS_OK && parcel->stage == PARCEL_WRITING)
            signal_parcel(wire, parcel, 0, (struct iovec){0});
        else
            parcel->stage = PARCEL_GONE;
    }
}

static bool ucx_send(struct fabric *fabric, struct wire *wire)
{
    struct channel *channel = wire->state;
    bool moved = false;
    for (uint64_t i = channel->ended; i < channel->started; i++)
        moved |= advance_parcel(fabric, wire, &channel->parcels[i % WINDOW]);
    for (const struct frame *frame;
         channel->started - channel->ended < WINDOW && (frame = wire_peek(wire, 0));
         wire->taken++) {
        struct parcel *parcel = &channel->parcels[channel->started++ % WINDOW];
        start_parcel(wire, frame, parcel);
        advance_parcel(fabric, wire, parcel);
        moved = true;
    }
    while (channel->ended < channel->started &&
           channel->parcels[channel->ended % WINDOW].stage == PARCEL_GONE)
        channel->ended++;
    wire->in_flight = (uint32_t)(channel->started - channel->ended);
    return moved;
}

static bool ucx_receive(struct fabric *fabric)
{
    struct ucx *ucx = fabric->state;
    return ucp.ucp_worker_progress(ucx->worker) != 0;
}

/* A message is over once UCX has copied it, which is before the peer has it. */
static bool ucx_holds_back(struct fabric *fabric, struct wire *wire)
{
    (void)fabric;
    struct channel *channel = wire->state;
    if (channel->flushed == channel->started)
        return false;
    channel->parcels[channel->started++ % WINDOW] = (struct parcel){
        .stage = PARCEL_SIGNALLING,
        .request = ucp.ucp_ep_flush_nbx(channel->endpoint, &(ucp_request_param_t){0})};
    channel->flushed = channel->started;
    wire->in_flight++;
    return true;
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
