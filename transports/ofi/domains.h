/* Which provider a rank uses, and which of its domains. A domain is a NIC. */
#ifndef TRANSPORTS_OFI_DOMAINS_H
#define TRANSPORTS_OFI_DOMAINS_H

#include "lib/device/device.h"
#include "lib/settings.h"
#include "transports/ofi/libfabric.h"

#define MAX_OFI_RAILS 4 /* as many NICs as the largest EFA instances have for a GPU */

struct domain_choice {
    struct fi_info *list; /* to be freed, even on failure */
    uint32_t count;
    struct fi_info *infos[MAX_OFI_RAILS];
    unsigned distance; /* from the rank's device */
};

/* Whether the machine has an EFA or a Slingshot NIC. */
bool domains_exist(void);

/* With FI_HMEM in `caps`, only domains that reach GPU memory count. */
chorale_status domains_choose(const struct settings *settings, const struct device *device,
                              uint64_t caps, struct domain_choice *choice);

#endif
