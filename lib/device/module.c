#include "lib/device/module.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

/* Unloading would wait for the whole device, so a context keeps its modules until it ends. */
struct cached_module {
    unsigned long long context_id;
    const void *fatbin;
    CUmodule module;
    SLIST_ENTRY(cached_module) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static SLIST_HEAD(, cached_module) cache;

static CUresult find_or_load(unsigned long long context_id, const void *fatbin, CUmodule *module)
{
    struct cached_module *cached;
    SLIST_FOREACH (cached, &cache, link) {
        if (cached->context_id == context_id && cached->fatbin == fatbin) {
            *module = cached->module;
            return CUDA_SUCCESS;
        }
    }
    CUresult result = driver.cuModuleLoadData(module, fatbin);
    if (result == CUDA_SUCCESS && (cached = malloc(sizeof *cached))) {
        *cached = (struct cached_module){context_id, fatbin, .module = *module};
        SLIST_INSERT_HEAD(&cache, cached, link);
    }
    return result;
}

chorale_status module_find_kernel(const struct device *device, const void *fatbin, const char *name,
                                  CUfunction *kernel)
{
    unsigned long long context_id;
    CUmodule module = NULL;
    CUresult result = driver.cuCtxGetId(device->context, &context_id);
    pthread_mutex_lock(&lock);
    if (result == CUDA_SUCCESS)
        result = find_or_load(context_id, fatbin, &module);
    if (result == CUDA_SUCCESS)
        result = driver.cuModuleGetFunction(kernel, module, name);
    pthread_mutex_unlock(&lock);
    if (result == CUDA_ERROR_NO_BINARY_FOR_GPU)
        return fail(CHORALE_ERR_CUDA,
                    "this library has no kernels for the %s; build it with CUDA_ARCHS set to that "
                    "GPU's compute capability, which must be 80 or more",
                    device->name);
    return driver_check(result, "loading the kernels");
}
