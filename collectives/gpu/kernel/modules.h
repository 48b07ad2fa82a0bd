/* The kernels, which are embedded in the library. */
#ifndef COLLECTIVES_GPU_KERNEL_MODULES_H
#define COLLECTIVES_GPU_KERNEL_MODULES_H

#include "collectives/gpu/kernel/args.h"
#include "lib/device/gpu.h"

#define EMBED(folder, name) \
    __asm__(".pushsection .rodata\n.balign 64\n" #name "_fatbin:\n" \
            ".incbin \"" folder "/" #name ".fatbin\"\n.popsection"); \
    extern const char name##_fatbin[] __attribute__((visibility("hidden")))

#define KERNEL_SIZES 3

/* The same kernel, built for up to so many extents, ranks or transfers. Smallest first, and
 * followed by 0 if there are fewer. */
struct kernel_family {
    uint32_t capacities[KERNEL_SIZES];
    CUfunction functions[KERNEL_SIZES];
};

struct kernels {
    bool start_early; /* they wait for the kernel before them by themselves */
    struct kernel_family pipeline, intranode, packets[PACKET_SCOPES], transfers, small_transfers;
    CUfunction gate, skip;
    CUfunction multicast, multicast_trial; /* NULL until a communicator has needed them */
};

/* Loads all of them now into the current context, because loading one at its first launch could
 * wait for a kernel that is itself waiting. */
chorale_status kernels_load(const struct device *device, struct kernels *kernels);

/* Adds those for multicast. CHORALE_ERR_UNAVAILABLE if they were built without its instructions. */
chorale_status kernels_load_multicast(const struct device *device, struct kernels *kernels);

/* Those of stored.cu, in the order of enum stored_kernel. */
chorale_status kernels_load_stored(const struct device *device, CUfunction *functions);

/* The same for another executor's kernels. The names end with NULL. */
chorale_status kernels_load_named(const struct device *device, const void *fatbin,
                                  const char *const *names, CUfunction *functions);

static inline CUfunction kernel_for(const struct kernel_family *family, uint32_t need)
{
    size_t size = 0;
    while (size + 1 < KERNEL_SIZES && family->capacities[size + 1] &&
           family->capacities[size] < need)
        size++;
    return family->functions[size];
}

#endif
