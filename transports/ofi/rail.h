/* A rail: one domain, with an endpoint that reaches all peers and the memory registered for it. */
#ifndef TRANSPORTS_OFI_RAIL_H
#define TRANSPORTS_OFI_RAIL_H

#include <stdatomic.h>
#include <string.h>

#include "transports/core/box_pool.h"
#include "transports/ofi/libfabric.h"

#define MAX_ADDRESS_BYTES 128

struct ofi_address {
    char bytes[MAX_ADDRESS_BYTES];
};

/* What an RMA operation needs to reach registered memory. Sent as plain bytes. */
struct ofi_target {
    uint64_t key;
    uint64_t start; /* its address, or 0 if the provider takes offsets */
};

struct ofi_region {
    void *descriptor; /* for local access */
    struct ofi_target target;
};

struct ofi_rail {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *addresses;
    struct fid_cq *completions;
    struct fid_ep *endpoint;
    struct ofi_address address;
    fi_addr_t self;
    _Atomic uint64_t next_key;
    _Atomic(struct ofi_registration *) registrations;
};

/* The rail borrows `info`. It must be closed even on failure. */
chorale_status ofi_rail_open(struct fi_info *info, struct ofi_rail *rail);

/* Ends all operations and registrations. */
void ofi_rail_close(struct ofi_rail *rail);

/* Lasts until the rail is closed. `gpu` is NULL for host memory. Any thread may call it, but for
 * GPU memory the provider may make CUDA calls. */
chorale_status ofi_rail_register(struct ofi_rail *rail, struct box_memory memory, size_t bytes,
                                 const struct device *gpu, struct ofi_region *region);

static inline bool ofi_is_slingshot(const struct fi_info *info)
{
    return strcmp(info->fabric_attr->prov_name, "cxi") == 0;
}

chorale_status ofi_rail_add_peer(const struct ofi_rail *rail, const struct ofi_address *address,
                                 fi_addr_t *peer);

#endif
