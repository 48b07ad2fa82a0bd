/* Has a kernel store one word at each of some addresses, with a deadline. Where an IOMMU or PCIe
 * access control is in the way, the driver grants peer access whose stores then vanish or hang. */
#ifndef LIB_DEVICE_STORE_TRIAL_H
#define LIB_DEVICE_STORE_TRIAL_H

#include <chorale.h>
#include <stdbool.h>
#include <stdint.h>

#define MAX_TRIAL_STORES 72

enum store_state { STORE_QUEUED, STORE_BEGUN, STORE_FENCED };

/* Block i of the kernel stores to address i. */
struct store_trial_args {
    uint64_t *states; /* of enum store_state, in host memory */
    uint64_t value;
    uint64_t *addresses[MAX_TRIAL_STORES];
};

struct device;

/* The GPU's `try_stores` of struct device_ops. */
chorale_status store_trial_run(const struct device *device, uint64_t *const *addresses,
                               uint32_t count, uint64_t value, bool *is_stuck);

#endif
