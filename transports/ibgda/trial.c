#include "transports/ibgda/trial.h"

#include <string.h>

#include "lib/backoff.h"
#include "lib/device/gpu.h"
#include "lib/device/module.h"
#include "transports/ibgda/queue.h"

#define DEADLINE_NS (2 * SECOND)

EMBED(FATBIN_FOLDER, trial_kernel);

struct sample {
    uint64_t semaphore;
    uint64_t words[255];
};

static chorale_status launch(const struct device *device, struct chorale_nic_route route)
{
    uint32_t bytes = sizeof(struct sample) - sizeof(uint64_t);
    CUlaunchConfig config = {1, 1, 1, 32, 1, 1, 0, device->stream, NULL, 0};
    CUfunction kernel;
    struct gpu_scope scope = gpu_enter(device);
    chorale_status status =
        module_find_kernel(device, trial_kernel_fatbin, "chorale_nic_trial", &kernel);
    if (status == CHORALE_OK) {
        CUresult result =
            driver.cuLaunchKernelEx(&config, kernel, (void *[]){&route, &bytes}, NULL);
        if (result == CUDA_SUCCESS)
            result = driver.cuStreamSynchronize(device->stream);
        status = driver_check(result, "running a kernel that posts to the NIC");
    }
    gpu_leave(scope);
    return status;
}

static chorale_status await_requests(struct queue *queue, const char *port_name)
{
    queue_ring(queue);
    struct queue_backlog backlog;
    for (struct backoff backoff = {0}; (backlog = queue_find_backlog(queue)).requests;) {
        if (backlog.error)
            return mlx5_fail_completion(backlog.error, port_name);
        if (backoff_pause(&backoff) > DEADLINE_NS)
            return fail(CHORALE_ERR_TIMEOUT, "%s did not answer its doorbell", port_name);
    }
    return CHORALE_OK;
}

/* `samples` is the source and then the target, in GPU memory. */
static chorale_status send_to_self(const struct nic *nic, struct queue *queue,
                                   struct sample *samples, const struct ibv_mr *mr)
{
    const struct device *device = nic->set.ctx->device;
    const char *port_name = nic->queue_rail.port.name;
    struct sample sent = {.semaphore = 1}, got;
    for (size_t i = 0; i < LENGTH(sent.words); i++)
        sent.words[i] = hash_bytes(HASH_START, &i, sizeof i);
    queue_admit_kernels(queue, (uintptr_t)(samples + 1), mr->rkey);
    chorale_status status = gpu_copy(device, &sent, sizeof sent, samples);
    if (status == CHORALE_OK)
        status = launch(
            device, (struct chorale_nic_route){queue->on_gpu, (uintptr_t)samples, .key = mr->lkey});
    if (status == CHORALE_OK)
        status = await_requests(queue, port_name);
    if (status == CHORALE_OK)
        status = gpu_copy(device, samples + 1, sizeof got, &got);
    if (status == CHORALE_OK && memcmp(&got, &sent, sizeof got) != 0)
        return fail(CHORALE_ERR_SYSTEM, "%s wrote wrong data", port_name);
    return status;
}

chorale_status ibgda_trial_run(struct nic *nic)
{
    struct queue queue;
    struct box_memory memory;
    struct ibv_mr *mr = NULL;
    chorale_status status = queue_open(nic, nic->set.ctx->job->rank, 0, true, &queue);
    if (status == CHORALE_OK)
        status = queue_connect(nic, &queue, &queue.info);
    if (status == CHORALE_OK)
        status = nic_allocate(nic, MEMORY_LOCAL, 2 * sizeof(struct sample), &memory);
    if (status == CHORALE_OK)
        status =
            rail_register(nic->set.rails, memory, 2 * sizeof(struct sample), ORDER_STRICT, &mr);
    if (status == CHORALE_OK)
        status = send_to_self(nic, &queue, (struct sample *)memory.address, mr);
    queue_close(&queue);
    if (mr)
        verbs.ibv_dereg_mr(mr);
    return status == CHORALE_OK
               ? status
               : fail(status, "a kernel's write to its own GPU failed: %s", chorale_last_error());
}
