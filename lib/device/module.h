/* Loads the CUDA modules that are embedded in the library. */
#ifndef LIB_DEVICE_MODULE_H
#define LIB_DEVICE_MODULE_H

#include "lib/device/gpu_context.h"

/* Embeds `folder`/`name`.fatbin, and declares it as `name`_fatbin. */
#define EMBED(folder, name) \
    __asm__(".pushsection .rodata\n.balign 64\n" #name "_fatbin:\n" \
            ".incbin \"" folder "/" #name ".fatbin\"\n.popsection"); \
    extern const char name##_fatbin[] __attribute__((visibility("hidden")))

/* Finds a kernel of an embedded module, which is loaded once for each context. The GPU must be
 * current. Call this at start-up: loading a kernel at its first launch could wait for another
 * kernel that is itself waiting. */
chorale_status module_find_kernel(const struct device *device, const void *fatbin, const char *name,
                                  CUfunction *kernel);

#endif
