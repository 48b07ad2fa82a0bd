#include "transports/ofi/rail.h"

#include <stdlib.h>

#include "lib/fd.h"
#include "lib/host.h"

#define COMPLETIONS 16384 /* EFA does not keep its queue from overrunning */

struct ofi_registration {
    struct fid_mr *mr;
    struct ofi_registration *next;
};

static bool has_mode(const struct ofi_rail *rail, int mode)
{
    return rail->info->domain_attr->mr_mode & mode;
}

/* Otherwise it ignores descriptors, and asks CUDA about the buffer of each operation. */
static int have_slingshot_use_descriptors(const struct ofi_rail *rail)
{
    struct cxi_domain_ops *ops;
    int result = fi_open_ops(&rail->domain->fid, CXI_DOMAIN_OPS, 0, (void **)&ops, NULL);
    return result ? result : ops->enable_hybrid_mr_desc(&rail->domain->fid, true);
}

static int open_endpoint(struct ofi_rail *rail)
{
    struct fi_av_attr av = {.type = FI_AV_TABLE};
    struct fi_cq_attr cq = {.size = COMPLETIONS, .format = FI_CQ_FORMAT_DATA};
    int result = libfabric.fi_fabric(rail->info->fabric_attr, &rail->fabric, NULL);
    if (!result)
        result = fi_domain(rail->fabric, rail->info, &rail->domain, NULL);
    if (!result && ofi_is_slingshot(rail->info))
        result = have_slingshot_use_descriptors(rail);
    if (!result)
        result = fi_av_open(rail->domain, &av, &rail->addresses, NULL);
    if (!result)
        result = fi_cq_open(rail->domain, &cq, &rail->completions, NULL);
    if (!result)
        result = fi_endpoint(rail->domain, rail->info, &rail->endpoint, NULL);
    if (!result)
        result = fi_ep_bind(rail->endpoint, &rail->addresses->fid, 0);
    if (!result)
        result = fi_ep_bind(rail->endpoint, &rail->completions->fid, FI_TRANSMIT | FI_RECV);
    return result;
}

/* A CUDA call in the proxy could wait for a kernel that waits for the proxy. */
static chorale_status forbid_cuda_calls(const struct ofi_rail *rail)
{
    bool is_permitted = false;
    return libfabric_check(fi_setopt(&rail->endpoint->fid, FI_OPT_ENDPOINT,
                                     OPTION_CUDA_API_PERMITTED, &is_permitted, sizeof is_permitted),
                           "asking for GPU memory without CUDA calls", rail->info);
}

chorale_status ofi_rail_open(struct fi_info *info, struct ofi_rail *rail)
{
    *rail = (struct ofi_rail){.info = info};
    fd_fill_standard();
    size_t bytes = sizeof rail->address;
    uint64_t first_key = 0;
    chorale_status status = host_random(&first_key, sizeof first_key);
    rail->next_key = first_key;
    if (status == CHORALE_OK)
        status = libfabric_check(open_endpoint(rail), "opening an endpoint", info);
    if (status == CHORALE_OK && info->caps & FI_HMEM)
        status = forbid_cuda_calls(rail);
    if (status == CHORALE_OK)
        status = libfabric_check(fi_enable(rail->endpoint), "enabling an endpoint", info);
    if (status == CHORALE_OK)
        status = libfabric_check(fi_getname(&rail->endpoint->fid, &rail->address, &bytes),
                                 "reading an endpoint's address", info);
    return status == CHORALE_OK ? ofi_rail_add_peer(rail, &rail->address, &rail->self) : status;
}

static void deregister_all(struct ofi_rail *rail)
{
    for (struct ofi_registration *each; (each = rail->registrations); free(each)) {
        rail->registrations = each->next;
        if (each->mr)
            fi_close(&each->mr->fid);
    }
}

/* Memory outlasts the endpoint's operations, unless it is bound to the endpoint, which then refuses
 * to close first. */
void ofi_rail_close(struct ofi_rail *rail)
{
    if (rail->endpoint && has_mode(rail, FI_MR_ENDPOINT))
        deregister_all(rail);
    if (rail->endpoint)
        fi_close(&rail->endpoint->fid);
    deregister_all(rail);
    if (rail->completions)
        fi_close(&rail->completions->fid);
    if (rail->addresses)
        fi_close(&rail->addresses->fid);
    if (rail->domain)
        fi_close(&rail->domain->fid);
    if (rail->fabric)
        fi_close(&rail->fabric->fid);
    *rail = (struct ofi_rail){0};
}

static uint64_t take_key(struct ofi_rail *rail)
{
    size_t key_bytes = clamp_u64(rail->info->domain_attr->mr_key_size, 1, sizeof(uint64_t));
    return rail->next_key++ & UINT64_MAX >> (65 - 8 * key_bytes); /* all ones is not a key */
}

struct request {
    struct ofi_rail *rail;
    struct box_memory memory;
    size_t bytes;
    const struct device *gpu;
    struct fid_mr **mr; /* may be set even on failure */
};

/* By the dma-buf if there is one and that works, and otherwise by address. */
static int create_region(const struct request *request, struct fid_mr **mr)
{
    struct box_memory memory = request->memory;
    struct mr_dma_buf dma_buf = {memory.dma_buf, memory.dma_buf_offset, request->bytes,
                                 memory.address - memory.dma_buf_offset};
    struct iovec range = {memory.address, request->bytes};
    struct {
        struct fi_mr_attr attributes;
        char later_fields[LATER_FIELDS_BYTES];
    } padded = {.attributes = {.mr_iov = (void *)&dma_buf,
                               .iov_count = 1,
                               .access = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ |
                                         FI_REMOTE_WRITE,
                               .requested_key = take_key(request->rail),
                               .iface = request->gpu ? FI_HMEM_CUDA : FI_HMEM_SYSTEM,
                               .device.cuda = request->gpu ? request->gpu->handle : 0}};
    if (memory.dma_buf >= 0 && libfabric_api_version() >= DMA_BUF_API_VERSION &&
        fi_mr_regattr(request->rail->domain, &padded.attributes, MR_FLAG_DMA_BUF, mr) == 0)
        return 0;
    padded.attributes.mr_iov = &range;
    return fi_mr_regattr(request->rail->domain, &padded.attributes, 0, mr);
}

static int register_memory(void *argument)
{
    const struct request *request = argument;
    struct fid_mr *mr;
    int result = create_region(request, &mr);
    *request->mr = result ? NULL : mr;
    if (result || !has_mode(request->rail, FI_MR_ENDPOINT))
        return result;
    result = fi_mr_bind(mr, &request->rail->endpoint->fid, 0);
    return result ? result : fi_mr_enable(mr);
}

chorale_status ofi_rail_register(struct ofi_rail *rail, struct box_memory memory, size_t bytes,
                                 const struct device *gpu, struct ofi_region *region)
{
    struct ofi_registration *added = calloc(1, sizeof *added);
    if (!added)
        return fail_memory("a registration");
    added->next = atomic_exchange(&rail->registrations, added);
    struct request request = {rail, memory, bytes, gpu, &added->mr};
    int result =
        gpu ? gpu->ops->run_as_current(gpu, register_memory, &request) : register_memory(&request);
    if (result) {
        char action[64] = "";
        text_append(action, sizeof action, "registering %zu bytes", bytes);
        return libfabric_check(result, action, rail->info);
    }
    uintptr_t start = has_mode(rail, FI_MR_VIRT_ADDR) ? (uintptr_t)memory.address : 0;
    *region = (struct ofi_region){fi_mr_desc(added->mr), {fi_mr_key(added->mr), start}};
    return CHORALE_OK;
}

chorale_status ofi_rail_add_peer(const struct ofi_rail *rail, const struct ofi_address *address,
                                 fi_addr_t *peer)
{
    int count = fi_av_insert(rail->addresses, address, 1, peer, 0, NULL);
    return libfabric_check(count ? count : -FI_EADDRNOTAVAIL, "adding an address", rail->info);
}
