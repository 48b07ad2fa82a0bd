#include "lib/device/store_trial.h"

#include <string.h>

#include "lib/backoff.h"
#include "lib/clock.h"
#include "lib/device/module.h"

/* Processes that share a GPU take turns of a few milliseconds. */
#define DEADLINE_NS (2 * SECOND)

#define STATES_BYTES (MAX_TRIAL_STORES * sizeof(uint64_t))

EMBED(FATBIN_FOLDER, store_trial_kernel);

static uint32_t count_states(const uint64_t *states, uint32_t count, enum store_state state)
{
    uint32_t found = 0;
    for (uint32_t i = 0; i < count; i++)
        found += __atomic_load_n(&states[i], __ATOMIC_ACQUIRE) == state;
    return found;
}

/* The application's kernels may keep this one from starting for any time, so the deadline counts
 * only once it has. */
static CUresult await_stores(CUstream stream, const uint64_t *states, uint32_t count)
{
    uint64_t deadline_ns = NEVER;
    CUresult result;
    for (struct backoff backoff = {0};
         (result = driver.cuStreamQuery(stream)) == CUDA_ERROR_NOT_READY &&
         clock_ns() < deadline_ns;
         backoff_pause(&backoff))
        if (deadline_ns == NEVER && count_states(states, count, STORE_QUEUED) < count)
            deadline_ns = deadline_after(DEADLINE_NS);
    return result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result;
}

/* It takes a stream of its own, so that a kernel that hangs holds up nothing else. */
static chorale_status launch_and_wait(const struct device *device, struct store_trial_args *args,
                                      uint32_t count)
{
    CUfunction kernel;
    chorale_status status =
        module_find_kernel(device, store_trial_kernel_fatbin, "chorale_store_trial", &kernel);
    if (status != CHORALE_OK)
        return status;
    CUlaunchConfig config = {count, 1, 1, 1, 1, 1, 0, NULL, NULL, 0};
    CUresult result = driver.cuStreamCreate(&config.hStream, CU_STREAM_NON_BLOCKING);
    if (result == CUDA_SUCCESS)
        result = driver.cuLaunchKernelEx(&config, kernel, (void *[]){args}, NULL);
    if (result == CUDA_SUCCESS)
        result = await_stores(config.hStream, args->states, count);
    if (config.hStream)
        driver.cuStreamDestroy(config.hStream);
    return driver_check(result, "trying stores to a peer's memory");
}

chorale_status store_trial_run(const struct device *device, uint64_t *const *addresses,
                               uint32_t count, uint64_t value, bool *is_stuck)
{
    void *states;
    chorale_status status = device->ops->allocate(device, MEMORY_HOST, STATES_BYTES, &states);
    if (status != CHORALE_OK)
        return status;
    struct store_trial_args args = {states, value, {0}};
    memcpy(args.addresses, addresses, count * sizeof *addresses);
    struct gpu_scope scope = gpu_enter(device);
    status = launch_and_wait(device, &args, count);
    gpu_leave(scope);
    bool has_ended = true;
    for (uint32_t i = 0; i < count; i++) {
        is_stuck[i] = status == CHORALE_OK && !count_states(&args.states[i], 1, STORE_FENCED);
        has_ended &= !is_stuck[i];
    }
    if (has_ended) /* otherwise the kernel may yet write it, and freeing would wait for that */
        device->ops->release(device, MEMORY_HOST, STATES_BYTES, states);
    return status;
}
