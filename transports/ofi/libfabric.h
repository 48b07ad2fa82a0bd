/* libfabric, opened at run time. All but these functions are inline, and need no table. */
#ifndef TRANSPORTS_OFI_LIBFABRIC_H
#define TRANSPORTS_OFI_LIBFABRIC_H

#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include "lib/dynlib.h"

#define LIBFABRIC_FUNCTIONS(X) \
    X(fi_version) \
    X(fi_getinfo) \
    X(fi_dupinfo) \
    X(fi_freeinfo) \
    X(fi_fabric) \
    X(fi_strerror)

extern struct libfabric {
    LIBFABRIC_FUNCTIONS(DYNLIB_FIELD)
} libfabric;

/* A build with older headers must still reach GPU memory, and EFA's RDMA, through a newer library.
 * So the API version may be later than the headers', and these are the parts of the ABI that they
 * would lack. Structs that are passed in get this much zeroed room for later fields. */
#define DMA_BUF_API_VERSION FI_VERSION(1, 20)
#define OPTION_CUDA_API_PERMITTED 10
#define MR_FLAG_DMA_BUF (1ull << 40)
#define LATER_FIELDS_BYTES 64

struct mr_dma_buf {
    int fd;
    uint64_t offset;
    size_t bytes;
    void *base;
};

/* The start of the cxi provider's extensions, whose header comes only with that provider. */
#define CXI_DOMAIN_OPS "dom_ops_v3"

struct cxi_domain_ops {
    void *cntr_read, *topology;
    int (*enable_hybrid_mr_desc)(struct fid *domain, bool is_enabled);
};

chorale_status libfabric_load(void);
uint32_t libfabric_api_version(void);

/* Turns a result into a status. `action` reads as in "opening an endpoint". */
chorale_status libfabric_check(ssize_t result, const char *action, const struct fi_info *info);

#endif
