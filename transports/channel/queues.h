/* What only the channels of a GPU rank have: the FIFO of kernels' commands, and streams
 * for copies. */
#ifndef TRANSPORTS_CHANNEL_QUEUES_H
#define TRANSPORTS_CHANNEL_QUEUES_H

#include "transports/channel/channel.h"

/* Starts zeroed. */
struct gpu_queues {
    const struct gpu_queues_ops *ops; /* NULL on a CPU rank */
    const struct device *device;
    struct chorale_hub view; /* what kernels see */
    void *view_on_gpu;
    uint64_t *peer_states; /* by channel; they follow the status in its memory */
    struct CUstream_st *streams[CHORALE_COPY_QUEUES];
    struct CUevent_st *events[CHORALE_COPY_QUEUES];

    /* Bit masks: the streams with copies in flight, and those whose event follows their
     * last copy. */
    uint32_t busy_streams, recorded_streams;
};

struct gpu_queues_ops {
    /* The queues must be closed even on failure. */
    chorale_status (*open)(const struct device *, struct gpu_queues *);
    void (*close)(struct gpu_queues *);

    chorale_status (*start_copy)(struct gpu_queues *, uint32_t queue, const void *from,
                                 size_t bytes, void *to);

    /* Returns CHORALE_IN_PROGRESS until all copies that have been started have finished. */
    chorale_status (*poll_copies)(struct gpu_queues *);
};

extern const struct gpu_queues_ops cuda_queues_ops;

/* Gives a new channel, which has its index, the word in which kernels see the peer's state. */
void gpu_queues_add_channel(const struct gpu_queues *queues, chorale_channel *channel);

/* Starts a put or a get, or performs a signal, on memory that this rank has mapped. If the peer has
 * closed the channel, returns as access_try_fail() does. */
chorale_status gpu_queues_start_op(struct gpu_queues *queues, chorale_channel *channel,
                                   const struct channel_op *op);

/* Called in each pass after the peer has closed its end. Fails the job if a kernel is waiting on
 * the channel. */
void gpu_queues_report_close(const struct gpu_queues *queues, const chorale_channel *channel);

#endif
