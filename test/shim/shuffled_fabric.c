/* A libfabric.so.1 that passes the real one's tcp provider off as EFA's or Slingshot's, as
 * SHUFFLED_FABRIC says. It insists on that provider's modes, refuses some posts, holds the others
 * for random times, and reorders completions. It keeps to loopback, and takes host memory for a
 * GPU's. */
#include <dlfcn.h>
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "transports/ofi/libfabric.h"

#define MAX_HELD 256
#define MAX_DELAY_NS (300 * MICROSECOND)
#define MAX_SEND_BYTES (8 * KIB)
#define MAX_RMA_BYTES MIB

#define REQUIRE(condition) \
    ((condition) ? (void)0 : errx(EXIT_FAILURE, "shuffled fabric: %s is false", #condition))

static struct libfabric real;
static struct fi_info *real_info;
static bool is_cxi;

/* ---- Objects. Each has its table of functions replaced by a copy that is in its wrapper. ---- */

struct held_op {
    enum { SEND, WRITE, READ } kind;
    struct iovec local;
    struct fi_rma_iov remote;
    fi_addr_t peer;
    void *context;
    uint64_t data, flags, due_ns;
};

struct domain {
    struct fi_ops_domain ops;
    struct fi_ops_mr mr_ops;
    struct fi_ops_msg msg_ops;
    struct fi_ops_rma rma_ops;
    struct fi_ops_ep ep_ops;
    struct fi_ops_cq cq_ops;
    struct fi_ops fid_ops, ep_fid_ops;
    struct fid_domain real_domain;
    struct fid_ep real_ep, *ep;
    struct fid_cq real_cq;

    bool has_hmem, may_call_cuda;
    bool uses_descriptors;
    _Atomic uint32_t bound_regions;
    uint32_t held_count;
    unsigned seed;
    struct held_op held[MAX_HELD];
};

struct region {
    struct fi_ops ops;
    const struct fi_ops *real_ops;
    struct domain *domain;
    struct iovec range;
    bool is_bound, is_enabled;
};

#define WRAPPER(pointer, type, field) ((type *)((char *)(pointer)-offsetof(type, field)))

static uint32_t random_below(struct domain *domain, uint32_t end)
{
    return (uint32_t)rand_r(&domain->seed) % end;
}

/* ---- Memory ---- */

static int bind_region(struct fid *fid, struct fid *target, uint64_t flags)
{
    struct region *region = WRAPPER(fid->ops, struct region, ops);
    REQUIRE(is_cxi && target == &region->domain->ep->fid && !flags && !region->is_bound);
    region->is_bound = true;
    region->domain->bound_regions++;
    return 0;
}

static int enable_region(struct fid *fid, int command, void *argument)
{
    struct region *region = WRAPPER(fid->ops, struct region, ops);
    REQUIRE(command == FI_ENABLE && !argument && region->is_bound);
    region->is_enabled = true;
    return 0;
}

static int close_region(struct fid *fid)
{
    struct region *region = WRAPPER(fid->ops, struct region, ops);
    region->domain->bound_regions -= region->is_bound;
    int result = region->real_ops->close(fid);
    free(region);
    return result;
}

/* The real provider takes offsets. So for EFA a key is the region's address. */
static int register_region(struct fid *fid, const struct fi_mr_attr *attributes, uint64_t flags,
                           struct fid_mr **mr)
{
    struct domain *domain = WRAPPER(fid->ops, struct domain, fid_ops);
    REQUIRE(!flags && (attributes->iface == FI_HMEM_SYSTEM || !domain->may_call_cuda));
    REQUIRE(!is_cxi || attributes->requested_key <= UINT32_MAX);
    struct iovec range = *attributes->mr_iov;
    struct fi_mr_attr plain = {.mr_iov = &range,
                               .iov_count = 1,
                               .access = attributes->access,
                               .requested_key =
                                   is_cxi ? attributes->requested_key : (uintptr_t)range.iov_base};
    int result = domain->real_domain.mr->regattr(fid, &plain, 0, mr);
    if (result)
        return result;
    struct region *region = malloc(sizeof *region);
    REQUIRE(region);
    *region = (struct region){*(*mr)->fid.ops, (*mr)->fid.ops, domain, range, false, !is_cxi};
    region->ops.bind = bind_region;
    region->ops.control = enable_region;
    region->ops.close = close_region;
    (*mr)->fid.ops = &region->ops;
    (*mr)->mem_desc = region;
    return 0;
}

static void check_buffer(const struct domain *domain, const struct iovec *buffer, size_t count,
                         void *const *descriptors, size_t max_bytes)
{
    const struct region *region = *descriptors;
    REQUIRE(count == 1 && region && region->domain == domain && region->is_enabled);
    REQUIRE(range_holds((uintptr_t)region->range.iov_base, region->range.iov_len,
                        (uintptr_t)buffer->iov_base, buffer->iov_len));
    REQUIRE(buffer->iov_len <= max_bytes && domain->uses_descriptors == is_cxi);
}

/* ---- Operations ---- */

static ssize_t hold(struct domain *domain, struct held_op op)
{
    if (domain->held_count == MAX_HELD || !random_below(domain, 8))
        return -FI_EAGAIN;
    memset(op.context, 0xa5, sizeof(struct fi_context2));
    op.due_ns = clock_ns() + random_below(domain, MAX_DELAY_NS);
    domain->held[domain->held_count++] = op;
    return 0;
}

static ssize_t hold_send(struct fid_ep *ep, const struct fi_msg *message, uint64_t flags)
{
    struct domain *domain = WRAPPER(ep->msg, struct domain, msg_ops);
    check_buffer(domain, message->msg_iov, message->iov_count, message->desc, MAX_SEND_BYTES);
    return hold(domain, (struct held_op){SEND, *message->msg_iov, .peer = message->addr,
                                         .context = message->context, .flags = flags});
}

static ssize_t post_receive(struct fid_ep *ep, const struct fi_msg *message, uint64_t flags)
{
    struct domain *domain = WRAPPER(ep->msg, struct domain, msg_ops);
    check_buffer(domain, message->msg_iov, message->iov_count, message->desc, SIZE_MAX);
    struct fi_msg plain = *message;
    plain.desc = NULL;
    return domain->real_ep.msg->recvmsg(ep, &plain, flags);
}

static ssize_t hold_rma(struct fid_ep *ep, const struct fi_msg_rma *request, struct held_op op)
{
    struct domain *domain = WRAPPER(ep->rma, struct domain, rma_ops);
    check_buffer(domain, request->msg_iov, request->iov_count, request->desc, MAX_RMA_BYTES);
    op.local = *request->msg_iov;
    op.remote = *request->rma_iov;
    op.remote.addr -= is_cxi ? 0 : op.remote.key;
    op.peer = request->addr;
    op.context = request->context;
    return hold(domain, op);
}

static ssize_t hold_write(struct fid_ep *ep, const struct fi_msg_rma *request, uint64_t flags)
{
    /* Nothing else would tell anyone when the target has the bytes. */
    REQUIRE(flags & FI_REMOTE_CQ_DATA ? !is_cxi && request->data <= UINT32_MAX
                                      : flags & FI_DELIVERY_COMPLETE);
    return hold_rma(ep, request, (struct held_op){WRITE, .data = request->data, .flags = flags});
}

static ssize_t hold_read(struct fid_ep *ep, const struct fi_msg_rma *request, uint64_t flags)
{
    return hold_rma(ep, request, (struct held_op){READ, .flags = flags});
}

static ssize_t release(const struct domain *domain, const struct held_op *op)
{
    struct fi_msg message = {&op->local, NULL, 1, op->peer, op->context, 0};
    struct fi_msg_rma request = {&op->local,  NULL, 1,           op->peer,
                                 &op->remote, 1,    op->context, op->data};
    const struct fid_ep *ep = &domain->real_ep;
    return op->kind == SEND    ? ep->msg->sendmsg(domain->ep, &message, op->flags)
           : op->kind == WRITE ? ep->rma->writemsg(domain->ep, &request, op->flags)
                               : ep->rma->readmsg(domain->ep, &request, op->flags);
}

/* An operation that the real provider refuses stays held, as if its peer did not answer. */
static ssize_t read_completions(struct fid_cq *cq, void *buffer, size_t capacity)
{
    struct domain *domain = WRAPPER(cq->ops, struct domain, cq_ops);
    for (uint32_t i = domain->held_count; i--;)
        if (domain->held[i].due_ns <= clock_ns() && release(domain, &domain->held[i]) == 0)
            domain->held[i] = domain->held[--domain->held_count];
    struct fi_cq_data_entry *entries = buffer;
    ssize_t count = domain->real_cq.ops->read(cq, entries, capacity);
    for (uint32_t i = 1; i < count; i++) {
        struct fi_cq_data_entry entry = entries[i], *other = &entries[random_below(domain, i + 1)];
        entries[i] = *other;
        *other = entry;
    }
    return count;
}

/* ---- Set-up ---- */

static int set_option(struct fid *fid, int level, int name, const void *value, size_t bytes)
{
    struct domain *domain = WRAPPER(fid->ops, struct domain, ep_fid_ops);
    REQUIRE(level == FI_OPT_ENDPOINT && name == OPTION_CUDA_API_PERMITTED && bytes == sizeof(bool));
    domain->may_call_cuda = !domain->has_hmem || *(const bool *)value;
    return 0;
}

static int close_endpoint(struct fid *fid)
{
    const struct domain *domain = WRAPPER(fid->ops, struct domain, ep_fid_ops);
    REQUIRE(!domain->bound_regions);
    return domain->real_ep.fid.ops->close(fid);
}

static int open_endpoint(struct fid_domain *fid, struct fi_info *info, struct fid_ep **out,
                         void *context)
{
    struct domain *domain = WRAPPER(fid->ops, struct domain, ops);
    if (info->ep_attr->type != FI_EP_RDM) /* the real provider's own, for a connection */
        return domain->real_domain.ops->endpoint(fid, info, out, context);
    domain->has_hmem = info->caps & FI_HMEM;
    int result = domain->real_domain.ops->endpoint(fid, real_info, out, context);
    if (result)
        return result;
    struct fid_ep *ep = domain->ep = *out;
    domain->real_ep = *ep;
    domain->msg_ops = (struct fi_ops_msg){.sendmsg = hold_send, .recvmsg = post_receive};
    domain->rma_ops = (struct fi_ops_rma){.writemsg = hold_write, .readmsg = hold_read};
    domain->ep_ops = (struct fi_ops_ep){.setopt = set_option};
    domain->ep_fid_ops = *ep->fid.ops;
    domain->ep_fid_ops.close = close_endpoint;
    ep->msg = &domain->msg_ops;
    ep->rma = &domain->rma_ops;
    ep->ops = &domain->ep_ops;
    ep->fid.ops = &domain->ep_fid_ops;
    return 0;
}

static int open_cq(struct fid_domain *fid, struct fi_cq_attr *attributes, struct fid_cq **out,
                   void *context)
{
    struct domain *domain = WRAPPER(fid->ops, struct domain, ops);
    REQUIRE(attributes->format == FI_CQ_FORMAT_DATA);
    int result = domain->real_domain.ops->cq_open(fid, attributes, out, context);
    if (result)
        return result;
    domain->real_cq = **out;
    domain->cq_ops = *(*out)->ops;
    domain->cq_ops.read = read_completions;
    (*out)->ops = &domain->cq_ops;
    return 0;
}

static int use_descriptors(struct fid *fid, bool is_enabled)
{
    struct domain *domain = WRAPPER(fid->ops, struct domain, fid_ops);
    REQUIRE(!domain->ep);
    domain->uses_descriptors = is_enabled;
    return 0;
}

static int open_extensions(struct fid *fid, const char *name, uint64_t flags, void **out,
                           void *context)
{
    static struct cxi_domain_ops ops = {.enable_hybrid_mr_desc = use_descriptors};
    REQUIRE(fid && strcmp(name, CXI_DOMAIN_OPS) == 0 && !flags && !context);
    *out = &ops;
    return 0;
}

static int close_domain(struct fid *fid)
{
    struct domain *domain = WRAPPER(fid->ops, struct domain, fid_ops);
    REQUIRE(domain->real_domain.fid.ops->close(fid) == 0);
    free(domain);
    return 0;
}

static struct fi_ops_fabric real_fabric_ops, fabric_ops;

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out,
                       void *context)
{
    (void)info;
    int result = real_fabric_ops.domain(fabric, real_info, out, context);
    if (result)
        return result;
    struct domain *domain = calloc(1, sizeof *domain);
    REQUIRE(domain);
    domain->real_domain = **out;
    domain->may_call_cuda = true;
    domain->seed = (unsigned)clock_ns();
    domain->ops = *(*out)->ops;
    domain->ops.endpoint = open_endpoint;
    domain->ops.cq_open = open_cq;
    domain->mr_ops = (struct fi_ops_mr){.regattr = register_region};
    domain->fid_ops = *(*out)->fid.ops;
    domain->fid_ops.close = close_domain;
    domain->fid_ops.ops_open = open_extensions;
    (*out)->ops = &domain->ops;
    (*out)->mr = &domain->mr_ops;
    (*out)->fid.ops = &domain->fid_ops;
    return 0;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    (void)attr;
    int result = real.fi_fabric(real_info->fabric_attr, fabric, context);
    if (!result)
        (*fabric)->ops = &fabric_ops;
    return result;
}

static void replace_name(char **name, const char *text)
{
    free(*name);
    REQUIRE((*name = strdup(text)));
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **info)
{
    int mr_mode = FI_MR_LOCAL | FI_MR_ALLOCATED |
                  (is_cxi ? FI_MR_ENDPOINT : FI_MR_VIRT_ADDR | FI_MR_PROV_KEY);
    REQUIRE(version == fi_version() && !node && !service && !flags);
    *info = NULL;
    if (hints->tx_attr->msg_order || !(hints->mode & FI_CONTEXT2) ||
        mr_mode & ~hints->domain_attr->mr_mode)
        return -FI_ENODATA;
    for (int i = is_cxi ? 1 : 2; i--;) {
        struct fi_info *entry = real.fi_dupinfo(real_info);
        REQUIRE(entry);
        replace_name(&entry->fabric_attr->prov_name, is_cxi ? "cxi" : "efa");
        replace_name(&entry->domain_attr->name, i ? "model1" : "model0");
        entry->caps = hints->caps;
        entry->domain_attr->mr_mode = mr_mode;
        entry->domain_attr->mr_key_size = is_cxi ? 4 : 8;
        entry->ep_attr->max_msg_size = MAX_RMA_BYTES;
        entry->next = *info;
        *info = entry;
    }
    return 0;
}

uint32_t fi_version(void)
{
    return DMA_BUF_API_VERSION;
}

struct fi_info *fi_dupinfo(const struct fi_info *info)
{
    return real.fi_dupinfo(info);
}

void fi_freeinfo(struct fi_info *info)
{
    real.fi_freeinfo(info);
}

const char *fi_strerror(int errnum)
{
    return real.fi_strerror(errnum);
}

__attribute__((constructor)) static void load(void)
{
    const char *provider = getenv("SHUFFLED_FABRIC");
    REQUIRE(provider && (strcmp(provider, "efa") == 0 || strcmp(provider, "cxi") == 0));
    is_cxi = strcmp(provider, "cxi") == 0;
    unsetenv("FI_PROVIDER");
    void *handle = dlopen(REAL_LIBFABRIC, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
#define FIND(name) REQUIRE(handle && (*(void **)&real.name = dlsym(handle, #name)));
    LIBFABRIC_FUNCTIONS(FIND)
    struct fi_info *hints = real.fi_dupinfo(NULL);
    REQUIRE(hints);
    hints->caps = FI_MSG | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    /* Until 1.18, the provider that needs no RxM had another name. */
    replace_name(&hints->fabric_attr->prov_name,
                 real.fi_version() < FI_VERSION(1, 18) ? "net" : "tcp");
    REQUIRE(real.fi_getinfo(real.fi_version(), "127.0.0.1", NULL, FI_SOURCE, hints, &real_info) ==
            0);
    real.fi_freeinfo(hints);
    struct fid_fabric *fabric;
    REQUIRE(real.fi_fabric(real_info->fabric_attr, &fabric, NULL) == 0);
    fabric_ops = real_fabric_ops = *fabric->ops;
    fabric_ops.domain = open_domain;
    fi_close(&fabric->fid);
}
