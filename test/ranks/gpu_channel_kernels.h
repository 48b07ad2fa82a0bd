/* Kernels that use chorale_device.cuh as an application does. */
#ifndef TEST_RANKS_GPU_CHANNEL_KERNELS_H
#define TEST_RANKS_GPU_CHANNEL_KERNELS_H

#include <chorale_channel.h>

#define MOST_KERNEL_PEERS 4

enum scope { BY_THREAD, BY_WARP, BY_BLOCK, SCOPES };

enum errand_kind {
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

/* What each pair of ranks has for packets, and then for lanes. */
#define PACKET_ROOM_BYTES 8192
#define LANE_ROOM_BYTES (256 * 1024)

struct errand {
    chorale_channel_handle channels[MOST_KERNEL_PEERS];
    int rank, size;
    enum errand_kind kind;
    enum scope scope;
    uint64_t turn; /* from 1 up */

    /* Offsets, by peer. */
    size_t from[MOST_KERNEL_PEERS], to[MOST_KERNEL_PEERS];
    size_t from_bytes[MOST_KERNEL_PEERS], to_bytes[MOST_KERNEL_PEERS];
    size_t packets, lanes; /* zeroed: room for each rank, and for each pair of ranks */

    uint64_t *arrivals, *give_ups; /* zeroed, in device memory */
};

#ifdef __cplusplus
extern "C"
#endif
    /* Returns a cudaError_t. */
    int
    errand_launch(const struct errand *errand, chorale_stream stream);

#endif
