/* Opens the rails, joins links, and polls for completions. state.h has the protocol. */
#include <stdlib.h>
#include <string.h>

#include "lib/topology/locality.h"
#include "transports/core/gpu_direct.h"
#include "transports/ofi/op_pool.h"
#include "transports/ofi/post.h"
#include "transports/ofi/receive.h"
#include "transports/ofi/send.h"

#define COMPLETIONS_PER_POLL 32
#define MAX_POLLS 128 /* of one rail in a pass */

_Static_assert((uint64_t)CHORALE_MAX_RANKS *NET_LINK_KINDS << OFI_SEMAPHORE_BITS <= 1ull << 32,
               "remote CQ data holds every link's number");

/* The conn_info of this transport. */
struct ofi_info {
    uint64_t provider_hash;
    uint32_t rail_count, is_on_gpu;
    struct ofi_target targets[MAX_OFI_RAILS];
    struct ofi_address addresses[MAX_OFI_RAILS];
};

/* Loading libfabric loads all its providers, some of which install signal handlers. */
static chorale_status ofi_recommend(const struct settings *settings)
{
    return *settings->ofi_providers || domains_exist()
               ? CHORALE_OK
               : fail(CHORALE_ERR_UNAVAILABLE,
                      "without an EFA or Slingshot NIC, it is used only if it is named");
}

static chorale_status ofi_probe(const struct device *device)
{
    (void)device;
    return libfabric_load();
}

static const char *provider_of(const struct ofi *ofi)
{
    return ofi->domains.infos[0]->fabric_attr->prov_name;
}

static void close_rails(struct ofi *ofi)
{
    for (uint32_t i = 0; i < ofi->domains.count; i++)
        ofi_rail_close(&ofi->rails[i]);
    if (ofi->domains.list)
        libfabric.fi_freeinfo(ofi->domains.list);
    ofi->domains = (struct domain_choice){0};
}

static chorale_status open_rails(struct ofi *ofi, uint64_t caps)
{
    chorale_status status =
        domains_choose(&ofi->ctx->job->settings, ofi->ctx->device, caps, &ofi->domains);
    for (uint32_t i = 0; i < ofi->domains.count && status == CHORALE_OK; i++)
        status = ofi_rail_open(ofi->domains.infos[i], &ofi->rails[i]);
    return status;
}

/* Slingshot machines are built for a NIC to reach its GPU through the CPU's PCI root. */
static chorale_status try_gpu_memory(struct ofi *ofi)
{
    const struct device *device = ofi->ctx->device;
    chorale_status status = open_rails(ofi, FI_HMEM);
    if (status == CHORALE_OK)
        status = gpu_direct_check(ofi->ctx, ofi->domains.distance,
                                  ofi_is_slingshot(ofi->rails->info) ? DISTANCE_SAME_MEMORY
                                                                     : DISTANCE_HOST_BRIDGE - 1);
    struct box_memory memory;
    if (status == CHORALE_OK)
        status =
            box_pool_allocate(&ofi->trial_memory, device, MEMORY_LOCAL, GPU_PAGE_BYTES, &memory);
    if (status == CHORALE_OK)
        status =
            ofi_rail_register(ofi->rails, memory, GPU_PAGE_BYTES, device, &(struct ofi_region){0});
    return status;
}

static chorale_status ofi_open(struct net_context *ctx)
{
    struct ofi *ofi = ctx->state = calloc(1, sizeof *ofi);
    if (!ofi || !(ofi->peers = calloc(ctx->job->size, sizeof *ofi->peers)))
        return fail_memory("the ofi transport");
    ofi->ctx = ctx;
    STAILQ_INIT(&ofi->deferred);
    op_pool_init(OFI_MESSAGE_BYTES, &ofi->messages);
    op_pool_init(sizeof(uint64_t), &ofi->rma_ops);
    char obstacle[MESSAGE_BYTES] = "";
    bool is_on_gpu = ctx->may_use_gpu_memory && try_gpu_memory(ofi) == CHORALE_OK;
    if (!is_on_gpu) {
        text_append(obstacle, sizeof obstacle, "%s", chorale_last_error());
        close_rails(ofi);
        chorale_status status = open_rails(ofi, 0);
        if (status != CHORALE_OK)
            return status;
    }
    /* Slingshot's writes carry such data only if the user has turned that on. Under RxM, one that
     * is cut short crashes its target. */
    ofi->has_cq_data = !ofi_is_slingshot(ofi->rails->info) && !strstr(provider_of(ofi), "ofi_rxm");
    text_append(ctx->route, sizeof ctx->route, " by %s", provider_of(ofi));
    for (uint32_t i = 0; i < ofi->domains.count; i++)
        text_append(ctx->route, sizeof ctx->route, "%s %s", i ? " and" : " over",
                    ofi->domains.infos[i]->domain_attr->name);
    if (is_on_gpu)
        gpu_direct_use(ctx, true);
    else if (ctx->may_use_gpu_memory)
        gpu_direct_decline(ctx, ofi->rails->info->nic ? ofi->rails->info->domain_attr->name : NULL,
                           obstacle);
    return ofi_receive_start(ofi);
}

static void ofi_close(struct net_context *ctx)
{
    struct ofi *ofi = ctx->state;
    close_rails(ofi);
    box_pool_close(&ofi->trial_memory, ctx->device, MEMORY_LOCAL, false);
    op_pool_close(&ofi->messages);
    op_pool_close(&ofi->rma_ops);
    free(ofi->peers);
    free(ofi);
}

static uint64_t provider_hash(const struct ofi *ofi)
{
    return hash_bytes(HASH_START, provider_of(ofi), strlen(provider_of(ofi)));
}

static chorale_status ofi_prepare(struct net_context *ctx, struct net_conn *conn)
{
    struct ofi *ofi = ctx->state;
    struct ofi_conn *state = conn->state =
        calloc(1, sizeof *state + conn->queue_length * sizeof *state->semaphores);
    chorale_status status = state ? CHORALE_OK : fail_memory("a link");
    for (uint32_t i = 0; i < ofi->domains.count && status == CHORALE_OK; i++)
        status = ofi_rail_register(&ofi->rails[i], conn->memory, 2 * conn->box_bytes,
                                   conn->memory_kind == MEMORY_LOCAL ? ctx->device : NULL,
                                   &state->regions[i]);
    return status;
}

static chorale_status ofi_attach(struct net_context *ctx, struct net_conn *conn,
                                 struct conn_info *own)
{
    const struct ofi *ofi = ctx->state;
    const struct ofi_conn *state = conn->state;
    struct ofi_info info = {provider_hash(ofi), ofi->domains.count,
                            .is_on_gpu = conn->memory_kind == MEMORY_LOCAL};
    for (uint32_t i = 0; i < info.rail_count; i++) {
        info.targets[i] = state->regions[i].target;
        info.addresses[i] = ofi->rails[i].address;
    }
    memcpy(own->data, &info, own->bytes = sizeof info);
    return CHORALE_OK;
}

/* Both ends know each other's addresses before a link opens, as EFA needs for RMA. */
static chorale_status ofi_join(struct net_context *ctx, struct net_conn *conn,
                               const struct conn_info *remote)
{
    struct ofi *ofi = ctx->state;
    struct ofi_conn *state = conn->state;
    struct ofi_info info;
    memcpy(&info, remote->data, sizeof info);
    if (remote->bytes != sizeof info || !info.rail_count)
        return fail(CHORALE_ERR_PEER, "its connection info is invalid");
    if (info.provider_hash != provider_hash(ofi))
        return fail(CHORALE_ERR_UNAVAILABLE, "the peer's provider is not %s", provider_of(ofi));
    memcpy(state->targets, info.targets, sizeof state->targets);
    state->may_inline = conn->memory_kind == MEMORY_HOST && !info.is_on_gpu;
    struct ofi_peer *peer = &ofi->peers[conn->link.peer];
    for (uint32_t i; (i = peer->rail_count) < min_u64(info.rail_count, ofi->domains.count);
         peer->rail_count++) {
        chorale_status status =
            ofi_rail_add_peer(&ofi->rails[i], &info.addresses[i], &peer->addresses[i]);
        if (status != CHORALE_OK)
            return status;
    }
    return CHORALE_OK;
}

static void ofi_detach(struct net_context *ctx, struct net_conn *conn)
{
    (void)ctx;
    free(conn->state);
}

static void take_error(struct ofi *ofi, const struct ofi_rail *rail)
{
    struct {
        struct fi_cq_err_entry entry;
        char later_fields[LATER_FIELDS_BYTES];
    } error = {0};
    if (fi_cq_readerr(rail->completions, &error.entry, 0) != 1)
        return;
    char cause[MESSAGE_BYTES / 2] = "", detail[MESSAGE_BYTES / 4] = "";
    text_append(cause, sizeof cause, "%s", libfabric.fi_strerror(abs(error.entry.err)));
    const char *provider_text = fi_cq_strerror(rail->completions, error.entry.prov_errno,
                                               error.entry.err_data, detail, sizeof detail);
    if (error.entry.prov_errno && provider_text)
        text_append(cause, sizeof cause, " (%s)", provider_text);
    struct ofi_op *op = error.entry.op_context;
    if (error.entry.flags & FI_REMOTE_WRITE) /* a sender detects its own failures */
        return;
    if (op && op->kind == OFI_RECEIVE && abs(error.entry.err) == FI_ECANCELED)
        post_op(ofi, op);
    else if (op && op->kind != OFI_RECEIVE)
        post_fail(ofi, op, abs(error.entry.err), cause);
    else /* the cause may be any peer's death, whose report then comes first */
        net_break_all(ofi->ctx, fail(CHORALE_ERR_PEER, "receiving on %s: %s",
                                     rail->info->domain_attr->name, cause));
}

/* Returns the count of completions, or an error. */
static ssize_t poll_rail(struct ofi *ofi, const struct ofi_rail *rail)
{
    struct fi_cq_data_entry entries[COMPLETIONS_PER_POLL];
    ssize_t count = fi_cq_read(rail->completions, entries, COMPLETIONS_PER_POLL);
    if (count == -FI_EAVAIL)
        take_error(ofi, rail);
    else if (count < 0 && count != -FI_EAGAIN)
        net_break_all(ofi->ctx, libfabric_check(count, "reading completions", rail->info));
    for (ssize_t i = 0; i < count; i++) {
        struct ofi_op *op = entries[i].op_context;
        if (entries[i].flags & FI_REMOTE_WRITE)
            ofi_receive_write(ofi, (uint32_t)entries[i].data);
        else if (op->kind == OFI_WRITE || op->kind == OFI_SEND)
            ofi_send_complete(ofi, op);
        else
            ofi_receive_complete(ofi, op, entries[i].len);
    }
    return count;
}

static bool ofi_progress(struct net_context *ctx)
{
    struct ofi *ofi = ctx->state;
    bool moved = false;
    for (uint32_t i = 0; i < ofi->domains.count; i++) {
        ssize_t count = COMPLETIONS_PER_POLL;
        for (int polls = 0; count == COMPLETIONS_PER_POLL && polls < MAX_POLLS; polls++)
            moved |= (count = poll_rail(ofi, &ofi->rails[i])) > 0;
    }
    post_list(ofi, &ofi->deferred);
    return moved;
}

static const struct net_ops ofi_ops = {.needs_self_test = true,
                                       .open = ofi_open,
                                       .prepare = ofi_prepare,
                                       .attach = ofi_attach,
                                       .join = ofi_join,
                                       .send = ofi_send,
                                       .receive = ofi_progress,
                                       .has_unsent = ofi_has_unsent,
                                       .detach = ofi_detach,
                                       .close = ofi_close};

const struct transport ofi_transport = {.name = "ofi",
                                        .cost = rdma_cost,
                                        .serves_cpu = true,
                                        .serves_gpu = true,
                                        .probe = ofi_probe,
                                        .has_hardware = domains_exist,
                                        .recommend = ofi_recommend,
                                        .net = &ofi_ops};
