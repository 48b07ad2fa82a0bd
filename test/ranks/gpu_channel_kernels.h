/* Kernels that use chorale_device.cuh as an application does. */
#ifndef TEST_RANKS_GPU_CHANNEL_KERNELS_H
#define TEST_RANKS_GPU_CHANNEL_KERNELS_H

#include <chorale_channel.h>

#define MAX_KERNEL_PEERS 4

enum scope { BY_THREAD, BY_WARP, BY_BLOCK, SCOPES };

enum task_kind {
    /* Alltoalls. */
    PUT_PARTS,
    GET_PARTS,
    PARTS_AS_SMALL_PACKETS,
    PARTS_AS_LARGE_PACKETS,
    PARTS_AS_TILES,

    /* With the next rank. */
    ECHO_SIGNAL,
    PUT_OUT_OF_RANGE,

    /* From the rank before. */
    AWAIT_SIGNAL
};

/* The memory that each pair of ranks has for packets, and for lanes. */
#define PACKET_AREA_BYTES 8192
#define LANE_AREA_BYTES (256 * 1024)

/* The arguments of one launch. */
struct task {
    chorale_channel_handle channels[MAX_KERNEL_PEERS];
    int rank, size;
    enum task_kind kind;
    enum scope scope;
    uint64_t sequence; /* counts the launches, from 1 */

    /* Offsets, by peer. */
    size_t from[MAX_KERNEL_PEERS], to[MAX_KERNEL_PEERS];
    size_t from_bytes[MAX_KERNEL_PEERS], to_bytes[MAX_KERNEL_PEERS];
    size_t packets, lanes; /* zeroed areas: one for each rank, and one for each pair of ranks */

    uint64_t *arrivals, *failed_waits; /* zeroed, in device memory */
};

#ifdef __cplusplus
extern "C"
#endif
    /* Returns a cudaError_t. */
    int
    task_launch(const struct task *task, chorale_stream stream);

#endif
