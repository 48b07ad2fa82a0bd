#include "transports/ofi/libfabric.h"

#include "lib/host.h"

#ifdef FI_MR_DMABUF
_Static_assert(OPTION_CUDA_API_PERMITTED == FI_OPT_CUDA_API_PERMITTED &&
                   MR_FLAG_DMA_BUF == FI_MR_DMABUF &&
                   offsetof(struct mr_dma_buf, base) == offsetof(struct fi_mr_dmabuf, base_addr),
               "these are libfabric's");
#endif

struct libfabric libfabric;

#define SYMBOL(name) DYNLIB_SYMBOL(libfabric, name)
static const struct dynlib_symbol symbols[] = {LIBFABRIC_FUNCTIONS(SYMBOL)};
static struct dynlib library =
    DYNLIB("libfabric.so.1", "libfabric", symbols, CHORALE_ERR_UNAVAILABLE, NULL);

chorale_status libfabric_load(void)
{
    return dynlib_open(&library);
}

uint32_t libfabric_api_version(void)
{
    return (uint32_t)min_u64(libfabric.fi_version(), DMA_BUF_API_VERSION);
}

chorale_status libfabric_check(ssize_t result, const char *action, const struct fi_info *info)
{
    if (result >= 0)
        return CHORALE_OK;
    return fail(CHORALE_ERR_SYSTEM, "%s on %s: %s%s", action, info->domain_attr->name,
                libfabric.fi_strerror((int)-result),
                result == -FI_ENOMEM ? host_memlock_hint().text : "");
}
