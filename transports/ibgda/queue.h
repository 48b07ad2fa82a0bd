/* A queue pair whose requests Chorale writes itself, in a kernel or on the host; see nic_queue.h.
 */
#ifndef TRANSPORTS_IBGDA_QUEUE_H
#define TRANSPORTS_IBGDA_QUEUE_H

#include <chorale/device/detail/nic_queue.h>

#include "transports/ibgda/nic.h"

struct queue {
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct qp_info info;
    struct chorale_nic_queue view;    /* the host's */
    struct chorale_nic_queue *on_gpu; /* NULL if the host posts */
    bool is_rung_by_host;
    uint64_t rung; /* requests that the host has rung for */
};

/* Makes CUDA calls. The queue must be closed even on failure. */
chorale_status queue_open(struct nic *nic, uint32_t peer, uint64_t length, bool is_for_kernels,
                          struct queue *queue);
void queue_close(struct queue *queue);

chorale_status queue_connect(const struct nic *nic, const struct queue *queue,
                             const struct qp_info *remote);

/* Step N1 of nic_post.cuh. */
void queue_admit_kernels(const struct queue *queue, uint64_t peer_inbox, uint32_t peer_key);

static inline uint64_t queue_posted(const struct queue *queue)
{
    return chorale_semaphore_read(&queue->view.status->posted);
}

/* For the host's own requests. There must be room. */
void queue_post(const struct queue *queue, struct chorale_nic_request request);

/* Rings for what has been posted, unless kernels do. Returns whether there was anything new. */
bool queue_ring(struct queue *queue);

/* The requests that have not completed, or have failed. */
struct queue_backlog {
    uint64_t first;
    uint32_t requests, copies;        /* the second leaves out semaphores */
    const struct mlx5_err_cqe *error; /* the first, or NULL */
};

struct queue_backlog queue_find_backlog(const struct queue *queue);

#endif
