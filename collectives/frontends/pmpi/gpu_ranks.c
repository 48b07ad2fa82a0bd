#include "collectives/frontends/pmpi/gpu_ranks.h"

/* After so many votes in a row that find no device memory, the calls between two votes double up to
 * the longest interval. */
#define MAX_MISSES 4
#define LONGEST_INTERVAL_SHIFT 8

/* A vote is the union of these over the ranks. */
enum { HAS_LARGE_DEVICE_BUFFER = 1, NEEDS_CPU_RANK = 2 };

/* Also gives the GPU that has this rank's buffers. */
static uint8_t own_vote(const struct peers *peers, const struct operation *operation, int *device)
{
    const struct side *sides[] = {&operation->send, &operation->recv};
    uint8_t vote = 0;
    *device = CHORALE_DEVICE_HOST;
    if (peers->gpu)
        chorale_comm_device(peers->gpu, device);
    for (size_t i = 0; i < 2; i++) {
        if (!sides[i]->bytes)
            continue;
        int found = packing_device_of(sides[i]->data);
        *device = *device == CHORALE_DEVICE_HOST ? found : *device;
        vote |= found != CHORALE_DEVICE_HOST && sides[i]->bytes >= MIN_GPU_BYTES
                    ? HAS_LARGE_DEVICE_BUFFER
                    : 0;
        vote |= found == CHORALE_DEVICE_HOST || found != *device ? NEEDS_CPU_RANK : 0;
    }
    return vote | (*device == CHORALE_DEVICE_HOST ? NEEDS_CPU_RANK : 0);
}

/* A failure to make them is the same on all ranks, and leaves the calls to the CPU ranks. */
static chorale_status create_gpu_ranks(struct peers *peers, int device)
{
    chorale_id id = {0}; /* which all ranks refuse */
    chorale_config config = CHORALE_CONFIG_INIT;
    config.device = device;
    if (peers->place.rank == 0)
        process_create_id(&id);
    process_set_defaults(true);
    chorale_status status =
        chorale_broadcast(&id, &id, sizeof id, CHORALE_UINT8, 0, peers->host, NULL);
    if (status == CHORALE_OK)
        chorale_comm_init_id(&id, peers->place.rank, peers->place.size, &config, &peers->gpu);
    chorale_defaults_set(NULL);
    peers->lacks_gpus = !peers->gpu;
    if (peers->gpu)
        chorale_comm_set_idle_callback(peers->gpu, process_drive_mpi, NULL);
    else if (status == CHORALE_OK && peers->place.rank == 0)
        process_log(CHORALE_LOG_WARNING, "GPU buffers go through host memory: %s",
                    chorale_last_error());
    return status;
}

chorale_status gpu_ranks_run_if_agreed(struct peers *peers, const struct operation *operation)
{
    const struct side *send = &operation->send, *recv = &operation->recv;
    const size_t bytes =
        gpu_ranks_shared_bytes(operation->collective, (size_t)operation->size,
                               send->shape ? send->part_bytes : recv->part_bytes,
                               send->bytes > recv->bytes ? send->bytes : recv->bytes);
    const bool has_padding = send->shape && send->packed_size != send->type.size;
    if (operation->combiner != BY_CHORALE || has_padding || gpu_ranks_skip_vote(peers, bytes))
        return operation_issue(operation, peers->host, NULL);

    struct vote_schedule *schedule = &peers->votes[bytes == SIZE_MAX];
    int device;
    uint8_t vote = own_vote(peers, operation, &device);
    chorale_status status =
        chorale_allreduce(&vote, &vote, 1, CHORALE_UINT8, CHORALE_BOR, peers->host, NULL);
    schedule->misses = vote & HAS_LARGE_DEVICE_BUFFER
                           ? 0
                           : schedule->misses + (schedule->misses < LONGEST_INTERVAL_SHIFT);
    schedule->calls_to_skip = schedule->misses < MAX_MISSES ? 0 : (1u << schedule->misses) - 1;
    if (status == CHORALE_OK && vote == HAS_LARGE_DEVICE_BUFFER && !peers->gpu)
        status = create_gpu_ranks(peers, device);
    if (status != CHORALE_OK)
        return status;
    if (vote != HAS_LARGE_DEVICE_BUFFER || !peers->gpu)
        return operation_issue(operation, peers->host, NULL);
    status = operation_issue(operation, peers->gpu, STREAM_PER_THREAD);
    return status == CHORALE_OK ? chorale_comm_sync(peers->gpu) : status;
}
