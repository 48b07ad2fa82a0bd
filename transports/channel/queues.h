/* What the channels of a GPU rank also have: the orders of kernels, and the copy engines. */
#ifndef TRANSPORTS_CHANNEL_QUEUES_H
#define TRANSPORTS_CHANNEL_QUEUES_H

#include "transports/channel/channel.h"

/* Starts zeroed. */
struct dock {
    const struct dock_ops *ops; /* NULL on a CPU rank */
    const struct device *device;
    struct chorale_hub view;
    void *view_on_gpu;
    uint64_t *peer_states; /* by channel; they follow the status in its memory */
    struct CUstream_st *queues[CHORALE_COPY_QUEUES];
    uint32_t busy_queues; /* as bits */
};

struct dock_ops {
    /* Whatever it returns, the dock may be closed. */
    chorale_status (*open)(const struct device *, struct dock *);
    void (*close)(struct dock *);

    chorale_status (*start_copy)(struct dock *, uint32_t queue, const void *from, size_t bytes,
                                 void *to);

    /* Waits for the copies that have been started. */
    chorale_status (*finish_copies)(struct dock *);
};

extern const struct dock_ops cuda_dock_ops;

/* For a new channel that has its index. */
void dock_admit(const struct dock *dock, chorale_channel *channel);

/* Starts a put or a get, or makes a signal, on memory that this rank has mapped. */
chorale_status dock_start_task(struct dock *dock, chorale_channel *channel,
                               const struct task *task);

/* In each turn after the peer has closed its end. Fails the job if a kernel waits in vain. */
void dock_report_closing(const struct dock *dock, const chorale_channel *channel);

#endif
