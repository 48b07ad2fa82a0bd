#include "collectives/gpu/kernel/modules.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef FATBIN_FOLDER
#define FATBIN_FOLDER "build/obj/collectives/gpu/kernel"
#endif

/* The tests have a second build of these kernels. */
#ifndef MULTICAST_FOLDER
#define MULTICAST_FOLDER FATBIN_FOLDER
#endif

EMBED(FATBIN_FOLDER, gate);
EMBED(FATBIN_FOLDER, skip);
EMBED(FATBIN_FOLDER, stored);
EMBED(FATBIN_FOLDER, pipeline);
EMBED(FATBIN_FOLDER, intranode);
EMBED(FATBIN_FOLDER, packets);
EMBED(FATBIN_FOLDER, transfers);
EMBED(MULTICAST_FOLDER, multicast);

/* Unloading would wait for the whole device, so a context keeps its modules until it ends. */
struct loaded {
    unsigned long long context_id;
    struct kernels kernels;
    struct loaded *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct loaded *contexts;

static CUresult find_family(CUmodule module, const char *name, struct kernel_family *family)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t size = 0; size < KERNEL_SIZES && family->capacities[size] && result == CUDA_SUCCESS;
         size++) {
        char symbol[64];
        snprintf(symbol, sizeof symbol, "chorale_%s_%u", name, family->capacities[size]);
        result = driver.cuModuleGetFunction(&family->functions[size], module, symbol);
    }
    return result;
}

static chorale_status check_load(const struct device *device, CUresult result)
{
    if (result == CUDA_ERROR_NO_BINARY_FOR_GPU)
        return fail(CHORALE_ERR_CUDA,
                    "this library has no kernels for the %s; build it with CUDA_ARCHS set to that "
                    "GPU's compute capability, which must be 80 or more",
                    device->name);
    return driver_check(result, "loading the kernels");
}

static chorale_status load_all(const struct device *device, struct kernels *kernels)
{
    const struct kernel_family by_ranks = {.capacities = {2, 4, 8}};
    *kernels = (struct kernels){.pipeline.capacities = {FEW_EXTENTS, MOST_EXTENTS},
                                .intranode = by_ranks,
                                .packets = {by_ranks, by_ranks, by_ranks, by_ranks},
                                .transfers.capacities = {16, LEAST_TRANSFER_ROOM},
                                .small_transfers.capacities = {PACKET_CREWS}};
    const struct {
        const void *fatbin; /* NULL for the same as before */
        const char *name;
        struct kernel_family *family;
    } parts[] = {{pipeline_fatbin, "pipeline", &kernels->pipeline},
                 {intranode_fatbin, "intranode", &kernels->intranode},
                 {packets_fatbin, "packets", &kernels->packets[PACKETS_ANY]},
                 {NULL, "common_packets", &kernels->packets[PACKETS_COMMON]},
                 {NULL, "packet_sums", &kernels->packets[PACKETS_SUM]},
                 {NULL, "ragged_packet_sums", &kernels->packets[PACKETS_RAGGED_SUM]},
                 {transfers_fatbin, "transfers", &kernels->transfers},
                 {NULL, "small_transfers", &kernels->small_transfers}};
    CUresult result = CUDA_SUCCESS;
    CUmodule module = NULL;
    for (size_t i = 0; i < LENGTH(parts) && result == CUDA_SUCCESS; i++) {
        if (parts[i].fatbin)
            result = driver.cuModuleLoadData(&module, parts[i].fatbin);
        if (result == CUDA_SUCCESS)
            result = find_family(module, parts[i].name, parts[i].family);
    }
    if (result == CUDA_SUCCESS)
        result = driver.cuModuleLoadData(&module, gate_fatbin);
    if (result == CUDA_SUCCESS)
        result = driver.cuModuleGetFunction(&kernels->gate, module, "chorale_gate");
    if (result == CUDA_SUCCESS)
        result = driver.cuModuleLoadData(&module, skip_fatbin);
    if (result == CUDA_SUCCESS)
        result = driver.cuModuleGetFunction(&kernels->skip, module, "chorale_skip");
    int built_for = 0;
    if (result == CUDA_SUCCESS)
        result = driver.cuFuncGetAttribute(&built_for, CU_FUNC_ATTRIBUTE_PTX_VERSION,
                                           kernels->pipeline.functions[0]);
    kernels->start_early = built_for >= 90;
    return check_load(device, result);
}

static chorale_status load_multicast(const struct device *device, struct kernels *kernels)
{
    int built_for = 0;
    CUmodule module = NULL;
    CUfunction kernel = NULL;
    CUresult result = driver.cuFuncGetAttribute(&built_for, CU_FUNC_ATTRIBUTE_PTX_VERSION,
                                                kernels->pipeline.functions[0]);
    if (result == CUDA_SUCCESS && built_for < 90)
        return fail(CHORALE_ERR_UNAVAILABLE,
                    "the kernels for its %s were built for compute capability %d, and multicast "
                    "needs 90 or more in CUDA_ARCHS",
                    device->name, built_for);
    if (result == CUDA_SUCCESS)
        result = driver.cuModuleLoadData(&module, multicast_fatbin);
    if (result == CUDA_SUCCESS)
        result = driver.cuModuleGetFunction(&kernel, module, "chorale_multicast");
    if (result == CUDA_SUCCESS)
        result = driver.cuModuleGetFunction(&kernels->multicast_trial, module,
                                            "chorale_multicast_trial");
    kernels->multicast = result == CUDA_SUCCESS ? kernel : NULL;
    return driver_check(result, "loading the multicast kernels");
}

static chorale_status find_or_load(const struct device *device, unsigned long long context_id,
                                   bool with_multicast, struct kernels *kernels)
{
    struct loaded *known = contexts;
    while (known && known->context_id != context_id)
        known = known->next;
    if (known)
        *kernels = known->kernels;
    chorale_status status = known ? CHORALE_OK : load_all(device, kernels);
    if (status == CHORALE_OK && with_multicast && !kernels->multicast)
        status = load_multicast(device, kernels);
    if (status != CHORALE_OK)
        return status;
    if (!known && (known = malloc(sizeof *known))) {
        *known = (struct loaded){.context_id = context_id, .next = contexts};
        contexts = known;
    }
    if (known)
        known->kernels = *kernels;
    return CHORALE_OK;
}

static chorale_status load(const struct device *device, bool with_multicast,
                           struct kernels *kernels)
{
    unsigned long long context_id;
    CUresult result = driver.cuCtxGetId(device->context, &context_id);
    if (result != CUDA_SUCCESS)
        return driver_fail(result, "identifying the CUDA context");
    pthread_mutex_lock(&lock);
    chorale_status status = find_or_load(device, context_id, with_multicast, kernels);
    pthread_mutex_unlock(&lock);
    return status;
}

chorale_status kernels_load(const struct device *device, struct kernels *kernels)
{
    return load(device, false, kernels);
}

chorale_status kernels_load_multicast(const struct device *device, struct kernels *kernels)
{
    return load(device, true, kernels);
}

static CUresult find_or_load_module(unsigned long long context_id, const void *fatbin,
                                    CUmodule *module)
{
    static struct kept {
        unsigned long long context_id;
        const void *fatbin;
        CUmodule module;
        struct kept *next;
    } * all;
    struct kept *kept = all;
    while (kept && (kept->context_id != context_id || kept->fatbin != fatbin))
        kept = kept->next;
    if (kept) {
        *module = kept->module;
        return CUDA_SUCCESS;
    }
    CUresult result = driver.cuModuleLoadData(module, fatbin);
    if (result == CUDA_SUCCESS && (kept = malloc(sizeof *kept))) {
        *kept = (struct kept){context_id, fatbin, *module, all};
        all = kept;
    }
    return result;
}

chorale_status kernels_load_named(const struct device *device, const void *fatbin,
                                  const char *const *names, CUfunction *functions)
{
    unsigned long long context_id;
    CUmodule module = NULL;
    CUresult result = driver.cuCtxGetId(device->context, &context_id);
    pthread_mutex_lock(&lock);
    if (result == CUDA_SUCCESS)
        result = find_or_load_module(context_id, fatbin, &module);
    pthread_mutex_unlock(&lock);
    for (size_t i = 0; names[i] && result == CUDA_SUCCESS; i++)
        result = driver.cuModuleGetFunction(&functions[i], module, names[i]);
    return check_load(device, result);
}

chorale_status kernels_load_stored(const struct device *device, CUfunction *functions)
{
    static const char *const names[] = {"chorale_store_transfers", "chorale_run_transfers",
                                        "chorale_add_refusals", NULL};
    return kernels_load_named(device, stored_fatbin, names, functions);
}
